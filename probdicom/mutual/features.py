"""Reading hidden features out of a network that returns only its outputs."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from probdicom.views.neural.bayesian import BayesianNetwork
from probdicom.views.neural.diversity import tapped
from probdicom.views.neural.layers import WEIGHTED_LAYERS


class Activations(NamedTuple):
    """One draw of a peer on a batch, in at least float32. Feature maps are averaged over their positions."""

    outputs: Tensor  # (rows, classes or targets)
    shallow: Tensor  # (rows, features)
    deep: Tensor  # (rows, features)


def read(peer: BayesianNetwork, x: Tensor, blocks: Sequence[str] | None, from_guide: bool = True) -> Activations:
    """The features are the outputs of the two submodules `blocks`, or else the inputs of the last two layers run.

    The weights are drawn from the guide, or else they are the sample sites of the peer's model.
    """
    seen: deque[Tensor] = deque(maxlen=2)
    outputs: dict[nn.Module, Tensor] = {}
    layers = {peer.network.get_submodule(path): path for path in blocks or peer.layers}

    def keep(layer: nn.Module, features: Any) -> None:
        if not isinstance(features, Tensor):
            raise ValueError(f"Block {layers[layer]!r} must return a tensor, not a {type(features).__name__}.")
        if blocks:
            outputs[layer] = _pool(_channels_first(layer, features))  # now, before a later layer overwrites it in place
        elif len(features) == len(x):  # not a layer that sees patches or time steps as its rows
            seen.append(_channels_first(layer, features))

    with tapped(layers, keep, outputs=bool(blocks)):
        result = peer(x) if from_guide else peer.model(x)

    if not (isinstance(result, Tensor) and result.ndim == 2 and len(result) == len(x)):
        found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise ValueError(
            f"A network must return logits of shape ({len(x)} rows, classes), or values of shape (rows, targets) "
            f"in regression; got {found}."
        )
    if blocks and (idle := [path for layer, path in layers.items() if layer not in outputs]):
        raise ValueError(f"Block {idle[0]!r} is never called by its network, so it has no features.")
    features = [outputs[layer] for layer in layers] if blocks else [_pool(tensor) for tensor in seen]
    if not features or any(tensor.shape[:-1] != (len(x),) for tensor in features):
        raise ValueError("Found no features with one row per input. Name two submodules that give them, in `blocks`.")
    return Activations(_widen(result), features[0], features[-1])


def _channels_first(module: nn.Module, features: Tensor) -> Tensor:
    """Linear layers, as in a transformer, have (rows, tokens, channels)."""
    layers = [layer for layer in module.modules() if isinstance(layer, WEIGHTED_LAYERS)]
    linear = layers and all(isinstance(layer, nn.Linear) for layer in layers)
    return features.movedim(-1, 1) if linear and features.ndim > 2 else features


def _pool(features: Tensor) -> Tensor:
    """(rows, channels, ...) -> (rows, channels), as a new tensor."""
    return _widen(features).reshape(*features.shape[:2], -1).mean(-1)


def _widen(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
