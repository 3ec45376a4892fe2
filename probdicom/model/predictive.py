"""The predictive distribution of one target: the one source of its means, intervals, quantiles and densities."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from probdicom.labels.likelihood import Likelihood
from probdicom.minimums import USUAL_LEVEL
from probdicom.model.errors import ErrorDistribution
from probdicom.numerics import root_mean_square

_CHUNK_ROWS = 4096  # so that a matrix of quadrature nodes by rows stays in the cache
_BISECTIONS = 20  # find a shift to a hundred thousandth of a deviation
_WIDENINGS = 4  # attempts for each row; a retry takes the square root of the factor, and the last one stands
_TINY = 1e-300  # the nearest to 0 that a link can still divide by
_CONDITIONAL_SHARES = (np.arange(256) + 0.5) / 256


@dataclass(frozen=True)
class Predictive:
    """Each row's label is one of the likelihood's masses, with these `chances`; or else it is the label at the latent
    value `loc + scale * error`.

    Arguments and results are in the label's units, and their last axis holds the rows unless a shape is given.
    """

    likelihood: Likelihood
    chances: np.ndarray  # (masses, rows)
    loc: np.ndarray  # (rows,), like the next
    scale: np.ndarray
    errors: ErrorDistribution

    def __len__(self) -> int:
        return len(self.loc)

    def take(self, rows: np.ndarray | slice) -> "Predictive":
        return replace(self, chances=self.chances[:, rows], loc=self.loc[rows], scale=self.scale[rows])

    def widened_about_its_mean(self, scale: np.ndarray) -> "Predictive":
        """The distribution at a larger latent `scale`, shifted so that the label's mean stays.

        At the same mean, a very wide distribution gathers at the bound, and its whole interval moves there. A row whose
        interval would then no longer contain the original one is widened by less.
        """
        loc, scale, ends = self.loc.copy(), scale.copy(), self.errors.interval(USUAL_LEVEL)[:, None]
        rows = np.flatnonzero(scale != self.scale)
        for attempt in range(_WIDENINGS):
            if not len(rows):
                break
            before = self.take(rows)
            if attempt:
                scale[rows] = np.sqrt(scale[rows] * before.scale)
            loc[rows] = before._loc_of_same_mean(scale[rows])
            lower_moves, upper_moves = loc[rows] - before.loc + ends * (scale[rows] - before.scale)
            rows = rows[(lower_moves > 0) | (upper_moves < 0)]
        return replace(self, loc=loc, scale=scale)

    def moments(self) -> np.ndarray:
        """The label's mean and standard deviation. Shape: (2, rows)."""
        errors, weights = self.errors.quadrature
        if self.likelihood.is_linear and np.isinf(self.likelihood.bounds).all():
            return np.stack([self.loc, self.scale * np.sqrt(weights @ errors**2)])
        moments = np.empty((2, len(self.loc)))
        for start in range(0, len(self.loc), _CHUNK_ROWS):
            values, weights = self.take(slice(start, start + _CHUNK_ROWS)).quadrature()
            mean = (weights * values).sum(0)
            std = root_mean_square(np.sqrt(len(weights) * weights) * (values - mean))
            moments[:, start : start + _CHUNK_ROWS] = mean.clip(*self.likelihood.bounds), std
        return moments

    def skewness(self) -> np.ndarray:
        """The label's third central moment, over the cube of its standard deviation."""
        (mean, std), skewness = self.moments(), np.empty(len(self))
        for rows in (slice(start, start + _CHUNK_ROWS) for start in range(0, len(self), _CHUNK_ROWS)):
            values, weights = self.take(rows).quadrature()
            skewness[rows] = (weights * ((values - mean[rows]) / std[rows].clip(1e-300)).clip(-1e50, 1e50) ** 3).sum(0)
        return skewness

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Labels and weights whose weighted sum of any function is its expectation. Shapes: (nodes, rows), twice."""
        errors, weights = self.errors.quadrature
        masses = np.outer(self.likelihood.masses, np.ones(len(self.loc)))
        return np.vstack([masses, self._label(errors[:, None])]), np.vstack(
            [self.chances, np.outer(weights, self._rest)]
        )

    def interval(self, level: float) -> np.ndarray:
        """The central interval. Shape: (rows, 2)."""
        if self.likelihood.masses:
            return self.icdf(np.array([[1 - level], [1 + level]]) / 2).T
        return self._label(self.errors.interval(level)[:, None]).T

    def cdf(self, y: np.ndarray) -> np.ndarray:
        lowest, highest = self.likelihood.bounds
        inside = self._chance_of(lowest) + self._rest * self.errors.cdf(self._error(y))
        return np.select([y < lowest, y >= highest], [0.0, 1.0], inside)

    def icdf(self, share: np.ndarray) -> np.ndarray:
        lowest, highest = self.likelihood.bounds
        if not self.likelihood.masses:
            return self._label(self.errors.icdf(share))
        above_lowest = share - self._chance_of(lowest)
        inside = self._label(self.errors.icdf((above_lowest / self._rest.clip(1e-300)).clip(0, 1)))
        return np.select([above_lowest <= 0, above_lowest >= self._rest], [lowest, highest], inside)

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        """The log density, or at a bound the log of the probability that it holds."""
        y = np.where(np.abs(y) < _TINY, 0.0, y)
        (lowest, highest), error = self.likelihood.bounds, self._error(y)
        below = self.errors.cdf(error)
        at_bound = [self._chance_of(lowest) + self._rest * below, self._chance_of(highest) + self._rest * (1 - below)]
        with np.errstate(divide="ignore", invalid="ignore"):
            log_jacobian = np.log(self._rest * self.likelihood.between_masses.slope(y) / self.scale)
            log_density = self.errors.log_prob(error) + log_jacobian
            log_mass = np.log(np.select([y == lowest, y == highest], at_bound, 0.0))
        return np.where((y <= lowest) | (y >= highest), log_mass, log_density)

    def beyond(self, limit: np.ndarray, side: np.ndarray, level: float) -> np.ndarray:
        """The mean and the interval of labels that lie on that `side` of their `limit`. Shape: (rows, 3)."""
        (lowest, highest), at_limit = self.likelihood.bounds, self.cdf(limit)
        # Such a label lies at a bound only if the likelihood has a mass there.
        start, end = (
            self._rest * self.errors.cdf(self._error(np.full(len(self), bound))) for bound in (lowest, highest)
        )
        start, end = np.where(side < 0, start, at_limit), np.where(side < 0, at_limit, end + self.chances.sum(0))
        shares = np.r_[(1 - level) / 2, (1 + level) / 2, _CONDITIONAL_SHARES][:, None]
        values = self.icdf((start + (end - start) * shares).clip(1e-15, 1 - 1e-15))
        lower, upper, *nodes = values.clip(np.where(side > 0, limit, lowest), np.where(side < 0, limit, highest))
        return np.column_stack([np.mean(nodes, 0), lower, upper])

    @property
    def _rest(self) -> np.ndarray:
        """The chance that the label lies at no mass."""
        return (1 - self.chances.sum(0)).clip(0)

    def _chance_of(self, bound: float) -> np.ndarray:
        return self.chances[np.equal(self.likelihood.masses, bound)].sum(0)

    def _label(self, error: np.ndarray) -> np.ndarray:
        return self.likelihood.between_masses.label_at(self.loc + self.scale * error)

    def _error(self, y: np.ndarray) -> np.ndarray:
        """The standardised error at which each row's label would be `y`."""
        # Values that only approach a bound may still round to it, so the bound also holds those.
        for bound, inward in zip(self.likelihood.bounds, (np.inf, -np.inf), strict=True):
            if np.isfinite(bound):
                y = np.where(y == bound, np.nextafter(bound, inward) + np.sign(inward) * _TINY, y)
        with np.errstate(divide="ignore", invalid="ignore"):  # a likelihood need not be defined beyond its bounds
            return (self.likelihood.between_masses.to_latent(y) - self.loc) / self.scale

    def _loc_of_same_mean(self, scale: np.ndarray) -> np.ndarray:
        errors, _ = self.errors.quadrature
        reach = np.abs(errors).max().clip(max=6) * np.abs(scale - self.scale)
        wanted, low, high = self._continuous_mean(), self.loc - reach, self.loc + reach
        for _ in range(_BISECTIONS):
            loc = (low + high) / 2
            too_high = replace(self, loc=loc, scale=scale)._continuous_mean() > wanted
            low, high = np.where(too_high, low, loc), np.where(too_high, loc, high)
        return loc

    def _continuous_mean(self) -> np.ndarray:
        errors, weights = self.errors.quadrature
        starts = range(0, len(self.loc), _CHUNK_ROWS)
        return np.concatenate(
            [weights @ self.take(slice(at, at + _CHUNK_ROWS))._label(errors[:, None]) for at in starts]
        )


@dataclass(frozen=True)
class ByRow:
    """The distributions of two models, of which the `first` has the `chosen` rows and the `second` all others."""

    chosen: np.ndarray  # (rows,), of booleans
    first: "Distribution"
    second: "Distribution"

    def __len__(self) -> int:
        return len(self.chosen)

    def take(self, rows: np.ndarray) -> "ByRow":
        chosen, places = (
            self.chosen[rows],
            np.where(self.chosen, self.chosen.cumsum(), (~self.chosen).cumsum())[rows] - 1,
        )
        return ByRow(chosen, self.first.take(places[chosen]), self.second.take(places[~chosen]))

    def moments(self) -> np.ndarray:
        return self._merged(lambda part, _: part.moments())

    def skewness(self) -> np.ndarray:
        return self._merged(lambda part, _: part.skewness())

    def interval(self, level: float) -> np.ndarray:
        return self._merged(lambda part, _: part.interval(level).T).T

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._merged(lambda part, rows: part.cdf(y[..., rows]))

    def icdf(self, share: np.ndarray) -> np.ndarray:
        return self._merged(lambda part, rows: part.icdf(share[..., rows]))

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        return self._merged(lambda part, rows: part.log_prob(y[..., rows]))

    def beyond(self, limit: np.ndarray, side: np.ndarray, level: float) -> np.ndarray:
        return self._merged(lambda part, rows: part.beyond(limit[rows], side[rows], level).T).T

    def _merged(self, compute: Callable[["Distribution", np.ndarray], np.ndarray]) -> np.ndarray:
        first, second = compute(self.first, self.chosen), compute(self.second, ~self.chosen)
        merged = np.empty((*first.shape[:-1], len(self)))
        merged[..., self.chosen], merged[..., ~self.chosen] = first, second
        return merged


Distribution = Predictive | ByRow
