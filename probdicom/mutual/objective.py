"""The peers' losses, as an objective for the trainer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from probdicom.mutual.features import Activations, read
from probdicom.views.neural import diversity
from probdicom.views.neural.bayesian import BayesianNetwork
from probdicom.views.neural.diversity import FEATURE_DISTANCES, PARAMETER_DISTANCES

_MAX_STARTING_UNITS = 4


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
        distance, posteriors = PARAMETER_DISTANCES[terms.parameter_distance], [peer.posterior() for peer in peers]
        unit = diversity.parameter_unit(distance, posteriors) if terms.parameter_diversity else None
        self.register_buffer("parameter_unit", unit)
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
        terms, readings = self.terms, self.readings(x)
        y = y.to(readings[0].logits.device, torch.long)
        losses = torch.stack([F.cross_entropy(reading.logits, y) for reading in readings])
        losses = losses + torch.cat([peer.kl() for peer in self.peers]) * (terms.kl_weight / self.rows)
        if terms.distillation:
            softened = [(reading.logits / terms.temperature).log_softmax(-1) for reading in readings]
            losses = losses + terms.distillation * terms.temperature**2 * diversity.pairs(_taught, softened).mean(1)
        if terms.parameter_diversity:
            guides = diversity.flat_guides([peer.posterior() for peer in self.peers])
            closeness = diversity.closeness(PARAMETER_DISTANCES[terms.parameter_distance], guides, self.parameter_unit)
            losses = losses + terms.parameter_diversity * closeness
        if terms.feature_diversity:
            kind = FEATURE_DISTANCES[terms.feature_distance]
            features = [kind.features(reading.shallow, reading.deep) for reading in readings]
            losses = losses + terms.feature_diversity * diversity.closeness(kind.between, features, self.feature_unit)
        return losses

    def readings(self, x: Tensor) -> list[Activations]:
        x = x.to(next(self.parameters()).device)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.autocast):
            return [read(peer, x, self.blocks) for peer in self.peers]


def _taught(student: Tensor, teacher: Tensor) -> Tensor:
    return F.kl_div(student, teacher, reduction="batchmean", log_target=True)
