"""Activations hidden features out of a network that returns only its logits."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from probdicom.views.neural.bayesian import BayesianNetwork
from probdicom.views.neural.layers import WEIGHTED_LAYERS


class Activations(NamedTuple):
    """One draw of a peer on a batch, in at least float32. Feature maps are averaged over their positions."""

    logits: Tensor  # (rows, classes)
    shallow: Tensor  # (rows, features)
    deep: Tensor  # (rows, features)

    def detach(self) -> "Activations":
        return Activations(*(tensor.detach() for tensor in self))


def read(peer: BayesianNetwork, x: Tensor, blocks: Sequence[str] | None) -> Activations:
    """The features are the outputs of the two submodules `blocks`, or else the inputs of the last two layers run."""
    seen: deque[Tensor] = deque(maxlen=2)
    named: dict[str, Tensor] = {}

    def keep_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs and len(inputs[0]) == len(x):  # not a layer that sees patches or time steps as its rows
            seen.append(_channels_first(layer, inputs[0]))

    def output_keeper(name: str) -> Any:
        def keep_output(block: nn.Module, _inputs: Any, output: Any) -> None:
            if not isinstance(output, Tensor):
                raise ValueError(f"Block {name!r} must return a tensor, not a {type(output).__name__}.")
            named[name] = _pool(_channels_first(block, output))  # now, before a later layer overwrites it in place

        return keep_output

    with ExitStack() as hooks:  # removed on leaving, so that peers can still be copied and pickled
        for name in blocks or ():
            hooks.enter_context(peer.network.get_submodule(name).register_forward_hook(output_keeper(name)))
        for path in () if blocks else {site.rpartition(".")[0] for site in peer.prior_scales}:
            hooks.enter_context(peer.network.get_submodule(path).register_forward_pre_hook(keep_input))
        logits = peer(x)

    if not (isinstance(logits, Tensor) and logits.ndim == 2 and len(logits) == len(x)):
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise ValueError(f"A network must return logits of shape ({len(x)} rows, classes); got {found}.")
    if idle := [name for name in blocks or () if name not in named]:
        raise ValueError(f"Block {idle[0]!r} is never called by its network, so it has no features.")
    features = [named[name] for name in blocks] if blocks else [_pool(tensor) for tensor in seen]
    if not features or any(tensor.shape[:-1] != (len(x),) for tensor in features):
        raise ValueError("Found no features with one row per input. Name two submodules that give them, in `blocks`.")
    return Activations(_widen(logits), features[0], features[-1])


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
