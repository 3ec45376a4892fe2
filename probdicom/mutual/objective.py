"""The peers as one Pyro program, whose ELBO is the trainer's objective."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import pyro
import torch
from pyro.distributions import Categorical
from torch import Tensor, nn
from torch.nn import functional as F

from probdicom import consensus
from probdicom.consensus.programs import factor
from probdicom.consensus.tempering import Temper
from probdicom.mutual.features import Activations, read
from probdicom.training.elbo import site_losses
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

    With a `noise_scale` the peers are regressors, and the views of the consensus model: independent Gaussian
    likelihoods are its p(f, y), and the gradient of distillation between Gaussians is that of DiCoM's consistency,
    at κ_csc = distillation / (M − 1), whatever T is. Unlabelled rows take part in all but the likelihood.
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
        noise_scale: float | None = None,
    ) -> None:
        super().__init__()
        self.peers = cast(Sequence[BayesianNetwork], nn.ModuleList(peers))
        self.terms, self.rows, self.blocks, self.autocast = terms, rows, blocks, bfloat16
        self.noise_scale = noise_scale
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
        terms = site_losses(self.model, self.guide, *batch, analytic_kl=True).values()
        return torch.stack([term.sum() for term in terms]).sum(0, keepdim=True)  # one run: the peers stop together

    def model(self, x: Tensor, y: Tensor) -> None:
        """The first rows of `x` have the labels `y`, and any others have none."""
        with Temper(self.terms.kl_weight / self.rows):
            readings = self.readings(x, from_guide=False)
        outputs = torch.stack([reading.outputs for reading in readings], -1)  # (rows, classes or targets, M)
        y = y.to(outputs.device, non_blocking=y.is_cpu)
        if self.noise_scale is None:
            self._classify(outputs.movedim(-1, 0), y.long())
        else:
            self._regress(outputs, y.to(outputs.dtype).reshape(len(y), -1), self.noise_scale)
        self._diversify(readings)

    def guide(self, x: Tensor, y: Tensor) -> None:
        with Temper(self.terms.kl_weight / self.rows):
            for peer in self.peers:
                peer.guide()

    def readings(self, x: Tensor, from_guide: bool = True) -> list[Activations]:
        x = x.to(self.feature_unit.device, non_blocking=x.is_cpu)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.autocast):
            return [read(peer, x, self.blocks, from_guide) for peer in self.peers]

    def _classify(self, logits: Tensor, y: Tensor) -> None:
        terms = self.terms
        with Temper(1 / len(y)):
            labels = Categorical(logits=logits[:, : len(y)])  # (M, labelled rows)
            pyro.sample("y", labels.to_event(2), obs=y.expand(len(logits), -1))
        if terms.distillation:
            divergences = diversity.pairs(_taught, (logits / terms.temperature).log_softmax(-1).unbind())
            _penalise("distillation", terms.distillation * terms.temperature**2 * divergences.mean(1))

    def _regress(self, views: Tensor, y: Tensor, scale: float) -> None:
        with Temper(1 / len(y)):
            consensus.collapsed(views[: len(y)], scale, y)
        if self.terms.distillation:
            weight = self.terms.distillation * len(self.peers) / (len(self.peers) - 1)
            _penalise("distillation", -weight * consensus.log_marginal(views, scale).sum(1).mean(0, keepdim=True))

    def _diversify(self, readings: Sequence[Activations]) -> None:
        terms = self.terms
        if terms.parameter_diversity:
            guides = diversity.flat_guides([peer.posterior() for peer in self.peers])
            closeness = diversity.closeness(PARAMETER_DISTANCES[terms.parameter_distance], guides, self.parameter_unit)
            _penalise("parameter_diversity", terms.parameter_diversity * closeness)
        if terms.feature_diversity:
            kind = FEATURE_DISTANCES[terms.feature_distance]
            features = [kind.features(reading.shallow, reading.deep) for reading in readings]
            closeness = diversity.closeness(kind.between, features, self.feature_unit)
            _penalise("feature_diversity", terms.feature_diversity * closeness)


def _penalise(name: str, penalties: Tensor) -> None:
    factor(name, -penalties.sum())


def _taught(student: Tensor, teacher: Tensor) -> Tensor:
    return F.kl_div(student, teacher, reduction="batchmean", log_target=True)
