"""The peers' losses, as an objective for the trainer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn import functional as F

from probdicom.mutual.features import Activations, read
from probdicom.views.neural import distances
from probdicom.views.neural.bayesian import BayesianNetwork


class FeatureDistance(NamedTuple):
    between: Callable[[Activations, Activations], Tensor]
    unit: float  # about its value between untrained ReLU networks; a mean, so MLPs and ResNets share it
    elementwise: bool = False  # if so, the peers' features must have one width


def _fused_kl(a: Activations, b: Activations) -> Tensor:
    return distances.neighbour_kl(distances.fuse(a.shallow, a.deep), distances.fuse(b.shallow, b.deep))


_MAX_STARTING_UNITS = 4
PARAMETER_DISTANCES = {"ot": distances.wasserstein, "kl": distances.gaussian_kl}
FEATURE_DISTANCES = {
    "l1": FeatureDistance(lambda a, b: distances.l1(a.deep, b.deep), 1.0, elementwise=True),
    "l2": FeatureDistance(lambda a, b: distances.l2(a.deep, b.deep), 1.0, elementwise=True),
    "kl": FeatureDistance(lambda a, b: distances.neighbour_kl(a.deep, b.deep), 0.003),
    "fused": FeatureDistance(_fused_kl, 0.003),
}


@dataclass(frozen=True)
class Terms:
    """The weights and the kinds of the loss's terms, as `Peers.fit` describes them."""

    kl_weight: float
    distillation: float
    temperature: float
    parameter_diversity: float
    feature_diversity: float
    parameter_distance: str
    feature_distance: str

    def __post_init__(self) -> None:
        for name in ("kl_weight", "distillation", "parameter_diversity", "feature_diversity"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be finite and at least 0; got {getattr(self, name)}.")
        if not 0 < self.temperature < math.inf:
            raise ValueError(f"temperature must be finite and positive; got {self.temperature}.")
        for name, kinds in (("parameter_distance", PARAMETER_DISTANCES), ("feature_distance", FEATURE_DISTANCES)):
            if getattr(self, name) not in kinds:
                raise ValueError(f"{name} must be one of {', '.join(map(repr, kinds))}; got {getattr(self, name)!r}.")


class MutualObjective(nn.Module):
    """A peer's loss is its negative ELBO per row, plus the mean over the other peers, held constant, of

    distillation · T² KL(other's softened prediction ‖ its own) + α softplus(−D_param) + β softplus(−D_feat).

    D_param is in units of its value when the objective is made, which suits any size of network.
    """

    parameter_unit: Tensor
    feature_unit: Tensor

    def __init__(
        self,
        peers: Sequence[BayesianNetwork],
        terms: Terms,
        rows: int,
        blocks: Sequence[str] | None = None,
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        self.peers = cast(Sequence[BayesianNetwork], nn.ModuleList(peers))
        self.terms, self.rows, self.blocks, self.autocast = terms, rows, blocks, bfloat16
        self.register_buffer("parameter_unit", _starting_distance(peers, terms) if terms.parameter_diversity else None)
        self.register_buffer(
            "feature_unit", peers[0].locs[0].new_tensor(FEATURE_DISTANCES[terms.feature_distance].unit)
        )

    def widen_feature_unit(self, start: float) -> None:
        """Narrow or signed features start so many units apart that the penalty would have no gradient."""
        if self.terms.feature_diversity:
            self.feature_unit.clamp_(min=start / _MAX_STARTING_UNITS)

    def forward(self, batch: Sequence[Tensor]) -> Tensor:
        return self.losses(*batch).sum(0, keepdim=True)  # one run: the peers start and stop together

    def losses(self, x: Tensor, y: Tensor) -> Tensor:
        """Each peer's loss on one draw of its weights. Shape: (peers,)."""
        readings = self.readings(x)
        guides = [flat_guide(peer) for peer in self.peers] if self.terms.parameter_diversity else []
        y = y.to(readings[0].logits.device, torch.long)
        losses = [
            F.cross_entropy(reading.logits, y) + peer.kl()[0] * (self.terms.kl_weight / self.rows)
            for peer, reading in zip(self.peers, readings, strict=True)
        ]
        for own, other in permutations(range(len(losses)), 2):
            coupling = self._output_terms(readings[own], readings[other].detach())
            if guides:
                coupling = coupling + self._parameter_term(guides[own], guides[other])
            losses[own] = losses[own] + coupling / (len(losses) - 1)
        return torch.stack(losses)

    def readings(self, x: Tensor) -> list[Activations]:
        x = x.to(next(self.parameters()).device)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.autocast):
            return [read(peer, x, self.blocks) for peer in self.peers]

    def _output_terms(self, own: Activations, other: Activations) -> Tensor | float:
        terms = self.terms
        total: Tensor | float = 0.0
        if terms.distillation:
            student, teacher = ((reading.logits / terms.temperature).log_softmax(-1) for reading in (own, other))
            divergence = F.kl_div(student, teacher, reduction="batchmean", log_target=True)
            total = total + terms.distillation * terms.temperature**2 * divergence
        if terms.feature_diversity:
            distance = FEATURE_DISTANCES[terms.feature_distance].between(other, own)
            total = total + terms.feature_diversity * distances.saturating(distance, self.feature_unit)
        return total

    def _parameter_term(self, own: Normal, other: Normal) -> Tensor:
        distance = PARAMETER_DISTANCES[self.terms.parameter_distance](
            own, Normal(other.loc.detach(), other.scale.detach())
        )
        return self.terms.parameter_diversity * distances.saturating(distance, self.parameter_unit)


def flat_guide(peer: BayesianNetwork) -> Normal:
    """The guide of all the peer's weights, as one vector."""
    locs, log_scales = (torch.cat([tensor.flatten() for tensor in part]) for part in (peer.locs, peer.log_scales))
    return Normal(locs, log_scales.exp(), validate_args=False)


def shape_difference(peers: Sequence[BayesianNetwork]) -> str | None:
    """In words, the first place where the peers' weights do not correspond; None if they all do."""
    first = peers[0]
    for position, peer in enumerate(peers):
        if len(peer.locs) != len(first.locs):
            return f"peer 0 has {len(first.locs)} weight tensors and peer {position} has {len(peer.locs)}"
        for name, ours, theirs in zip(first.prior_scales, first.locs, peer.locs, strict=True):
            if ours.shape != theirs.shape:
                return f"{name} is {tuple(ours.shape)} in peer 0 and {tuple(theirs.shape)} in peer {position}"
    return None


@torch.no_grad()
def _starting_distance(peers: Sequence[BayesianNetwork], terms: Terms) -> Tensor:
    if difference := shape_difference(peers):
        raise ValueError(
            f"Parameter diversity needs peers of one architecture, but {difference}. "
            "Pass parameter_diversity=0 to train them with the other terms."
        )
    distance = PARAMETER_DISTANCES[terms.parameter_distance]
    start = torch.stack([distance(p, q) for p, q in permutations(map(flat_guide, peers), 2)]).mean()
    if start == 0:
        raise ValueError(
            "The peers start with the same weights, so parameter diversity has no direction to push in. "
            "Build each network anew, or pass parameter_diversity=0."
        )
    return start
