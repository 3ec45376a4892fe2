"""Mutual learning's two kinds of diversity, between DiCoM's Bayesian views. Each view is a peer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import permutations
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from probdicom.views.neural import distances
from probdicom.views.neural.base import Views
from probdicom.views.neural.bayesian import BayesianNetwork

Peer = TypeVar("Peer")


def view_guides(views: BayesianNetwork) -> list[Normal]:
    """For each view, the guide of the weights that are its alone, of shape (runs, weights)."""
    network, posterior = cast(Views, views.network), views.posterior()
    locs, scales = (
        network.by_view({name: getattr(weights, part) for name, weights in posterior.items()})
        for part in ("loc", "scale")
    )
    if any([tensor.shape for tensor in own] != [tensor.shape for tensor in locs[0]] for own in locs):
        raise ValueError("parameter_diversity needs views of one architecture; feature_diversity works with any.")
    return [Normal(_flat(loc), _flat(scale)) for loc, scale in zip(locs, scales, strict=True)]


def parameter_distances(views: BayesianNetwork) -> Tensor:
    """Optimal transport for each ordered pair of views, the other one held constant. Shape: (pairs, runs)."""
    return _pairs(
        view_guides(views),
        lambda own, other: distances.wasserstein(own, Normal(other.loc.detach(), other.scale.detach())),
    )


def feature_distances(fused: Sequence[Tensor]) -> Tensor:
    """KL between fused features for each ordered pair of views, the other one held constant. Shape: (pairs, runs)."""
    return _pairs(fused, lambda own, other: distances.neighbour_kl(other.detach(), own))


@torch.no_grad()
def feature_units(fused: Sequence[Tensor]) -> Tensor:
    """A quarter of each pair's distance once their rows are mismatched, so the push fades as they grow unrelated.

    No constant would do: the distance of two-unit branches is twenty times that of whole networks.
    """
    return 1e-6 + 0.25 * _pairs(fused, lambda own, other: distances.neighbour_kl(other.roll(1, -2), own))


@contextmanager
def fused_features(views: BayesianNetwork) -> Iterator[list[Tensor]]:
    """A list that, after the block, holds each view's fused features, (runs, rows, units)."""
    network = cast(Views, views.network)
    layers = network.feature_layers()
    inputs: dict[nn.Module, Tensor] = {}
    features: list[Tensor] = []

    def record(layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        inputs[layer] = arguments[0]

    with ExitStack() as hooks:
        for layer in {layer for pair in layers for layer in pair}:
            hooks.enter_context(layer.register_forward_pre_hook(record))
        yield features
    for view, pair in enumerate(layers):
        # Stacked layers get (runs · M, rows, units); a user's are one run.
        own = [
            inputs[layer][view :: len(layers)] if views.stacked else inputs[layer].flatten(1)[None] for layer in pair
        ]
        features.append(distances.fuse(*own))


def _pairs(peers: Sequence[Peer], distance: Callable[[Peer, Peer], Tensor]) -> Tensor:
    return torch.stack([distance(own, other) for own, other in permutations(peers, 2)])


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten(1) for tensor in tensors], 1)
