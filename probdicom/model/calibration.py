"""Calibration: from the latent mean and standard deviation of a row to the distribution of its label.

Held-out labels decide the shape of that distribution: the chance of each mass (`labels/hurdle.py`), and the
distribution of the standardised error (`errors.py`). Only the latent mean and deviation differ from row to row.
"""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from probdicom.findings import Findings
from probdicom.labels.likelihood import Likelihood, MixtureModel
from probdicom.minimums import USUAL_LEVEL, highest_level, needed_for
from probdicom.model.errors import ErrorDistribution
from probdicom.model.latent import Latent
from probdicom.model.predictive import Predictive
from probdicom.model.residuals import Residuals
from probdicom.numerics import loc_and_scale

# Under a curved link, widening stops at this many deviations of the labels' own latent values. At the same mean, a
# wider distribution would only gather at the bound.
_MAX_WIDENED_STD = 1.5
_MIN_SHORT_SIDE = 0.25  # as a share of an interval's width, so that its lean at most doubles a widening


@dataclass(frozen=True)
class Calibration:
    residuals: Residuals  # reweighted, and with inputs hidden, to resemble the unlabelled rows: see `shift.py`
    mixture: MixtureModel
    errors: ErrorDistribution  # of the labels that lie at no mass
    forward: bool = False  # whether the residuals are of later labels, predicted from earlier ones
    selected: bool = False  # whether the labels seem chosen for their values: see `selection_bias.py`

    @classmethod
    def fit(cls, likelihood: Likelihood, residuals: Residuals, y: np.ndarray, forward: bool = False) -> "Calibration":
        """`y` holds the labels of the `residuals` as they were written, with NaN in place of a censored one."""
        mixture, errors = _mixture_and_errors(likelihood, residuals, y)
        return cls(residuals, mixture, ErrorDistribution.fit(*errors, centred=likelihood.is_linear), forward)

    def refitted(self, likelihood: Likelihood, residuals: Residuals, y: np.ndarray) -> "Calibration":
        """A calibration of the same kind on other `residuals`, whose labels `y` are as in `fit`."""
        mixture, errors = _mixture_and_errors(likelihood, residuals, y)
        return Calibration(residuals, mixture, self.errors.refitted(*errors))

    def predictive(self, latent: Latent, likelihood: Likelihood) -> Predictive:
        """The distribution of each row's label.

        Under a curved link, a wider spread would raise the label's mean. But a spread that comes from being far from
        the labels, or that exceeds the labels' own, says that the prediction is less sure and not that the label is
        larger. So it leaves the mean where it is.
        """
        chances, loc, scale = self.mixture(latent.mean, latent.std)
        # Beside a mass, a label's spread may far exceed its latent value's. Only the latter's variance is widened.
        latent_share = (latent.std / scale).clip(max=1) ** 2
        widening = np.sqrt(1 + latent_share * (latent.widening**2 - 1))
        if likelihood.is_linear:
            # The errors' lean says nothing of which way an extrapolation errs, so their short side must cover it too.
            lower, upper = self.errors.interval(USUAL_LEVEL)
            short_side = max(min(-lower, upper), _MIN_SHORT_SIDE * (upper - lower))
            lean = (upper - lower) / 2 / short_side if short_side > 0 else 1
            return Predictive(likelihood, chances, loc, scale * (1 + lean * (widening - 1)), self.errors)
        _, labels_std = loc_and_scale(self.residuals.observed, self.residuals.sample_weight)
        max_std = max(float(labels_std), self.residuals.std.min())
        usual = Predictive(likelihood, chances, loc, scale.clip(max=max_std), self.errors)
        return usual.widened_about_its_mean((scale * widening).clip(max=_MAX_WIDENED_STD * max_std))


def check_level(level: float, residuals: Residuals, findings: Findings) -> None:
    """Raise ValueError unless there are enough held-out labels for an interval at `level`."""
    check_share(level)
    count, groups = len(residuals.rows), residuals.group.max() + 1
    if count < needed_for(level):
        raise ValueError(
            f"A {100 * level:g} % interval needs {needed_for(level)} held-out labels, and there are {count}. "
            f"They support a level of up to {highest_level(count):g}."
        )
    if level > USUAL_LEVEL and groups < needed_for(level):  # up to the usual level, the fit has reported it
        findings.append(
            f"A {100 * level:g} % interval is sure to hold for a new group only with {needed_for(level)} groups "
            f"of labels, and there are {groups}."
        )


def check_share(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, as 0.9 does for 90 %; got {level!r}.")


def _mixture_and_errors(
    likelihood: Likelihood, residuals: Residuals, y: np.ndarray
) -> tuple[MixtureModel, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The fitted mixture; and the standardised errors, groups and weights of the labels that lie at no mass."""
    is_regular = ~likelihood.is_wild(y)
    y, residuals = (
        np.where(np.isnan(y), likelihood.label_at(residuals.observed), y)[is_regular],
        residuals.take(is_regular),
    )
    mixture = likelihood.fit_mixture(residuals.predicted, residuals.std, y, residuals.weight)
    _, loc, scale = mixture(residuals.predicted, residuals.std)
    between = ~np.isin(y, likelihood.masses)
    z = likelihood.between_masses.to_latent(y[between]) if likelihood.masses else residuals.observed
    return mixture, ((z - loc[between]) / scale[between], residuals.group[between], residuals.weight[between])
