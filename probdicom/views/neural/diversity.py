"""Diversity in weights and in features, between any Bayesian networks: DiCoM's views, or mutual learning's peers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import permutations
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from probdicom.views.neural import distances

Distance = Callable[[Any, Any], Tensor]  # from (a network's own, another's)


class FeatureDistance(NamedTuple):
    between: Distance
    unit: float  # about its value between untrained ReLU networks; a mean, so MLPs and ResNets share it
    elementwise: bool = False  # if so, the features must have one width
    fused: bool = False

    def features(self, shallow: Tensor, deep: Tensor) -> Tensor:
        return distances.fuse(shallow, deep) if self.fused else deep


PARAMETER_DISTANCES = {"ot": distances.wasserstein, "kl": distances.gaussian_kl}
FEATURE_DISTANCES = {
    "l1": FeatureDistance(distances.l1, 1.0, elementwise=True),
    "l2": FeatureDistance(distances.l2, 1.0, elementwise=True),
    "kl": FeatureDistance(lambda own, other: distances.neighbour_kl(other, own), 0.003),
    "fused": FeatureDistance(lambda own, other: distances.neighbour_kl(other, own), 0.003, fused=True),
}


def pairs(distance: Distance, items: Sequence[Tensor] | Sequence[Normal]) -> Tensor:
    """The distance from each of M items to each other one, which is held constant. Shape: (M, M − 1, ...)."""
    found = [distance(own, _constant(other)) for own, other in permutations(items, 2)]
    return torch.stack(found).unflatten(0, (len(items), -1))


def closeness(distance: Distance, items: Sequence[Tensor] | Sequence[Normal], unit: Tensor) -> Tensor:
    """What each item pays: softplus(−distance / unit), averaged over the others. Shape: (M, ...)."""
    return distances.saturating(pairs(distance, items), unit).mean(1)


def flat_guides(posteriors: Sequence[dict[str, Normal]], stacked: bool = False) -> list[Normal]:
    """Each network's guide as one vector; if `stacked`, one for each run."""
    parts = [zip(*((weights.loc, weights.scale) for weights in own.values()), strict=True) for own in posteriors]
    flat = ([torch.cat([tensor.flatten(int(stacked)) for tensor in part], -1) for part in own] for own in parts)
    return [Normal(loc, scale, validate_args=False) for loc, scale in flat]


def shape_difference(posteriors: Sequence[dict[str, Normal]]) -> str | None:
    """In words, the first place where the networks' weights do not correspond; None if they all do."""
    first = posteriors[0]
    for position, other in enumerate(posteriors):
        if len(other) != len(first):
            return f"network 0 has {len(first)} weight tensors and network {position} has {len(other)}"
        for name, *both in zip(first, first.values(), other.values(), strict=True):
            ours, theirs = (tuple(weights.batch_shape) for weights in both)
            if ours != theirs:
                return f"{name} is {ours} in network 0 and {theirs} in network {position}"
    return None


@torch.no_grad()
def parameter_unit(distance: Distance, posteriors: Sequence[dict[str, Normal]], stacked: bool = False) -> Tensor:
    """The mean distance at the start, which as a unit suits any size of network."""
    if difference := shape_difference(posteriors):
        raise ValueError(
            f"Parameter diversity needs networks of one architecture, but {difference}. "
            "Pass parameter_diversity=0 to train them with the other terms."
        )
    start = pairs(distance, flat_guides(posteriors, stacked)).mean((0, 1))
    if not start.all():
        raise ValueError(
            "The networks start with the same weights, so parameter diversity has no direction to push in. "
            "Build each network anew, or pass parameter_diversity=0."
        )
    return start


@contextmanager
def tapped(layers: Iterable[nn.Module], keep: Callable[[Any, Any], None], outputs: bool = False) -> Iterator[None]:
    """Inside the block, each call of a layer hands `keep` the layer and its first input, or else its output."""

    def hook(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if outputs or inputs:
            keep(layer, output if outputs else inputs[0])

    with ExitStack() as hooks:  # removed on leaving, so that the networks can still be copied and pickled
        for layer in set(layers):
            hooks.enter_context(layer.register_forward_hook(hook))
        yield


def _constant(item: Any) -> Any:
    if isinstance(item, Tensor):
        return item.detach()
    return Normal(item.loc.detach(), item.scale.detach(), validate_args=False)
