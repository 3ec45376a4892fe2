"""Parts that only a migrated model has. Each takes the place of one that its file did not hold in today's form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.distributions import Distribution

from probdicom.columns.coordinates import Points
from probdicom.consensus.arguments import mask_missing
from probdicom.consensus.potentials import is_gaussian
from probdicom.consensus.priors import Assumptions
from probdicom.consensus.reweighting import reweighted
from probdicom.model.imputer import Imputer
from probdicom.model.latent import read_draws
from probdicom.model.novelty import NoveltyScores
from probdicom.model.stacking import Consensus, LatentDistribution
from probdicom.views.protocol import FittedViews, Inputs, Readings


@dataclass(frozen=True)
class UnknownNovelty:
    """Format 1 did not describe the labelled rows. No interval is widened, and every row's caution says so."""

    def scores(self, points: Points) -> NoveltyScores:
        return NoveltyScores.none(points)

    def mistyped(self, points: Points) -> np.ndarray:
        return self.scores(points).mistyped

    def extrapolation_std(self, scores: NoveltyScores, readings: Readings, follows_trends: np.ndarray) -> np.ndarray:
        return np.zeros((len(scores.label_shift), len(follows_trends)))

    def cautions(self, scores: NoveltyScores, names: Sequence[object], columns: np.ndarray) -> np.ndarray:
        reason = "not compared with the labelled rows, as the model is from an earlier release; fit it again"
        return np.full(len(scores.label_shift), reason, dtype=object)


@dataclass(frozen=True)
class LostReadings:
    """Format 1 did not keep the held-out readings, nor the inputs of those rows."""

    @property
    def x(self) -> np.ndarray:
        return np.full((1, 1), np.nan)

    def __getattr__(self, name: str) -> np.ndarray:
        if name in Readings._fields:
            raise ValueError("This model was saved in format 1, without its held-out readings. Fit it again.")
        raise AttributeError(name)


@dataclass(frozen=True)
class ReweightedConsensus(Consensus):
    """Formats 1 and 2 combined Student-t views by reweighted least squares, where quadrature is used today."""

    def _f_c(self, views: Tensor, assumed: Assumptions) -> Distribution:
        if is_gaussian(assumed["view_potential"]):
            return super()._f_c(views, assumed)
        return reweighted(*mask_missing(views, assumed["scales"], assumed["biases"]), assumed["view_potential"])


@dataclass(frozen=True)
class JointImputer(Imputer):
    """In format 2, targets that were trained together took all draws of a row if any one of them needed that."""

    others: tuple[tuple[FittedViews, Imputer], ...] = ()

    def needs_all_draws(self, pilot: Inputs, readings: Readings) -> np.ndarray:
        by_others = [imputer.needs_all_draws(pilot, read_draws(views, pilot)) for views, imputer in self.others]
        return np.any([super().needs_all_draws(pilot, readings), *by_others], axis=0)


@dataclass(frozen=True, kw_only=True)
class CensoredConsensus(ReweightedConsensus):
    """In format 2, a prediction past the last exact label, on a side with censored ones, was made less certain."""

    observable: tuple[float, float]  # those labels, in the units of the readings; infinite on any other side

    def __call__(self, readings: Readings, extrapolation_std: np.ndarray | None = None) -> LatentDistribution:
        latent = super().__call__(readings, extrapolation_std)
        return latent._replace(std=latent.std.hypot(0.3 * (latent.mean - latent.mean.clamp(*self.observable))))
