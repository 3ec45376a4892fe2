"""The held-out log score of a candidate likelihood, before any view is trained.

A quick regression predicts each label from the others, on the candidate's latent scale. The score is the log of the
probability that the candidate then gives to the label: to the values that would round to it, to its side of a limit if
it is censored, or to its mass. Unlike densities, those probabilities can be compared between all kinds of likelihood.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from probdicom.columns.coordinates import Points
from probdicom.labels.likelihood import Likelihood, Mixture
from probdicom.labels.observations import Observations
from probdicom.model.quick_regression import QuickRegression

MAX_ROWS = 500  # the regression's cost is cubic in the rows
NO_WEIGHT = 1e-8  # of a label that the quick regression should predict, and not learn from

Cdf = Callable[[np.ndarray], np.ndarray]


class Trial(NamedTuple):
    """How a likelihood did on a sample of the labels."""

    likelihood: Likelihood
    mean: np.ndarray  # (rows,): each latent value, predicted from the others
    std: float
    mixture: Mixture  # the distribution of each label that follows from those
    intervals: np.ndarray  # (2, rows): the values that would have been written as each label
    at_mass: np.ndarray  # (masses, rows)

    def scores(self, tails: Sequence[Cdf], weight: np.ndarray, each_side: bool = False) -> np.ndarray:
        """Each label's log probability, under the error distribution and the scale that suit the weighted labels.

        With `each_side`, labels above their prediction and labels below it each get a distribution of their own.
        """
        chances, loc, scale = self.mixture
        is_at_mass = self.at_mass.any(0)
        chance = np.where(is_at_mass, (chances * self.at_mass).sum(0), 1 - chances.sum(0))
        errors = (self.likelihood.between_masses.to_latent(self.intervals) - loc) / scale  # (2, rows)
        middle = errors.clip(-1e9, 1e9).mean(0)
        typical = min(_weighted_median(np.abs(middle), weight * ~is_at_mass), 1)
        scales = np.r_[0.2, 0.3, 0.4, 0.5, 0.6, typical * np.array([0.4, 0.6, 0.9, 1.3])].clip(1e-12)
        if each_side:
            scales = np.geomspace(0.3 * max(typical, 1e-12), 1, 16)

        low, high = errors[:, None] / scales[:, None]
        low, high = np.where(low > 0, (-high, -low), (low, high))  # the lower tail keeps its digits
        options = np.log(np.concatenate([cdf(high) - cdf(low) for cdf in tails]).clip(1e-300))
        options = np.log(chance.clip(1e-300)) + np.where(is_at_mass, 0.0, options)  # (tails × scales, rows)

        def best_for(rows: np.ndarray | bool) -> np.ndarray:
            return options[(options @ (weight * rows)).argmax()]

        return np.where(middle > 0, best_for(middle > 0), best_for(middle <= 0)) if each_side else best_for(True)


def try_each(
    family: Sequence[Likelihood], points: Points, labels: Observations, ignored: np.ndarray | None = None
) -> list[Trial]:
    """The trial of each likelihood. The regression does not learn from `ignored` labels; by default, the wild ones."""
    ignored = family[0].is_wild(labels.y) if ignored is None else ignored
    y, weight = np.where(ignored, np.median(labels.y), labels.y), labels.weight / labels.weight.mean()
    regression = QuickRegression(points, Observations(y, labels.side, np.where(ignored, NO_WEIGHT, weight)))
    means, stds = regression.leave_one_out(np.column_stack([likelihood.to_latent(y) for likelihood in family]))
    intervals, trials = rounding_intervals(labels), []
    for likelihood, mean, std in zip(family, means.T, stds, strict=True):
        model = likelihood.fit_mixture(mean[~ignored], np.full((~ignored).sum(), std), y[~ignored], weight[~ignored])
        mixture, at_mass = model(mean, np.full(len(mean), std)), np.equal.outer(likelihood.masses, labels.y)
        trials.append(Trial(likelihood, mean, std, mixture, _up_to_masses(intervals, likelihood, labels), at_mass))
    return trials


def rounding_intervals(labels: Observations) -> np.ndarray:
    """The values that would round to each label, or lie on its side of a limit. Shape: (2, rows)."""
    y, side = labels.y, labels.side
    distinct, place = np.unique(y, return_inverse=True)
    edges = np.r_[-np.inf, distinct[:-1] / 2 + distinct[1:] / 2, np.inf]
    low = np.select([side < 0, side > 0], [-np.inf, y], edges[place])
    high = np.select([side < 0, side > 0], [y, np.inf], edges[place + 1])
    return np.stack([low, high])


def _up_to_masses(intervals: np.ndarray, likelihood: Likelihood, labels: Observations) -> np.ndarray:
    """The `intervals`, of which those next to a mass reach all the way to it, since nothing else rounds to a mass."""
    between = labels.y[~np.isin(labels.y, likelihood.masses)]
    if not (likelihood.masses and len(between)):
        return intervals
    low, high = intervals
    return np.stack([np.where(low < between.min(), -np.inf, low), np.where(high > between.max(), np.inf, high)])


def _weighted_median(values: np.ndarray, weight: np.ndarray) -> float:
    order = values.argsort()
    return float(values[order[weight[order].cumsum().searchsorted(weight.sum() / 2).clip(max=len(order) - 1)]])
