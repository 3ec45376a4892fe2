"""A new label's distribution, in the shape that the held-out errors had."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import stats
from scipy.interpolate import make_interp_spline
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.distributions import Distribution, constraints

from probdicom.estimator.held_out import Residuals
from probdicom.minimums import USUAL_LEVEL, highest_level

_LEVELS = (0.5, 0.8, 0.95, 0.99)
_LEAST_BETWEEN = 10  # errors between two levels, without which the density there would be noise
_DEGREES = (3, 4, 6, 10, 20, 100)


@dataclass(frozen=True)
class ErrorShape:
    """That of (y − mean) / std: a Student-t, stretched piece by piece to pass through the conformal bounds."""

    df: float
    quantiles: np.ndarray  # the Student-t's, ascending
    bounds: np.ndarray  # what each is stretched to

    @classmethod
    def of(cls, residuals: Residuals, target: int) -> "ErrorShape":
        errors = residuals.scores[:, target]

        def misfit(df: float) -> float:
            return minimize_scalar(lambda log: -stats.t.logpdf(errors, df, 0, np.exp(log)).sum(), bounds=(-7, 2)).fun

        df, usual = min(_DEGREES, key=misfit), min(USUAL_LEVEL, highest_level(len(errors)))
        supported = [
            level for level in _LEVELS if min(abs(level - usual), 1 - level) * len(errors) > _LEAST_BETWEEN - 0.5
        ]
        levels = np.sort([usual, *supported])
        quantiles = stats.t.isf((1 - levels) / 2, df)
        sizes = np.array([residuals.quantile(level) for level in levels]) + 1e-9 * quantiles[:, None]  # ties
        below, above = residuals.offsets(np.vstack([0 * sizes[:1], sizes]))[..., target]
        knots = np.r_[-quantiles[::-1], 0, quantiles], np.r_[below[:0:-1], above]
        return cls(df, *(np.r_[2 * part[0], part, 2 * part[-1]] for part in knots))  # the tails keep its shape

    def cdf(self, error: np.ndarray) -> np.ndarray:
        return stats.t.cdf(_through(self.bounds, self.quantiles, error), self.df)

    def icdf(self, share: np.ndarray) -> np.ndarray:
        return _through(self.quantiles, self.bounds, stats.t.ppf(share, self.df))

    def log_prob(self, error: np.ndarray) -> np.ndarray:
        slope = make_interp_spline(self.bounds, self.quantiles, k=1)(error, nu=1)
        return stats.t.logpdf(_through(self.bounds, self.quantiles, error), self.df) + np.log(slope)

    def variance(self) -> float:
        return stats.t.expect(lambda t: _through(self.quantiles, self.bounds, t) ** 2, (self.df,), epsrel=1e-3)


class Predictive(Distribution):
    """In y's units, with the batch shape (rows, [targets]). Arguments may be tensors, arrays or numbers."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    support = constraints.real

    def __init__(self, mean: np.ndarray, std: np.ndarray, shapes: Sequence[ErrorShape]) -> None:
        super().__init__(torch.Size(mean.shape), validate_args=False)
        self._mean, self._std, self._shapes = mean, std, shapes

    @property
    def mean(self) -> Tensor:
        return torch.from_numpy(self._mean)

    @property
    def variance(self) -> Tensor:
        return torch.from_numpy(self._std**2 * [shape.variance() for shape in self._shapes])

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(torch.rand(*sample_shape, *self.batch_shape, dtype=torch.float64, device="cpu"))

    def cdf(self, value: Any) -> Tensor:
        return torch.from_numpy(self._each(ErrorShape.cdf, (np.asarray(value) - self._mean) / self._std))

    def icdf(self, value: Any) -> Tensor:
        shares = np.asarray(value, dtype=float)
        if not ((shares >= 0) & (shares <= 1)).all():
            raise ValueError("icdf takes shares between 0 and 1, such as 0.95.")
        return torch.from_numpy(self._mean + self._std * self._each(ErrorShape.icdf, shares))

    def log_prob(self, value: Any) -> Tensor:
        errors = (np.asarray(value) - self._mean) / self._std
        return torch.from_numpy(self._each(ErrorShape.log_prob, errors) - np.log(self._std))

    def _each(self, function: Callable[[ErrorShape, np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
        """`function` of each target's shape and its own values."""
        values = values + np.zeros(self.batch_shape)
        columns = values.reshape(-1, len(self._shapes)).T
        return np.column_stack(list(map(function, self._shapes, columns))).reshape(values.shape)


def _through(knots: np.ndarray, values: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Piecewise linear, and proportional beyond the outermost knots."""
    beyond = x * np.where(x < 0, values[0] / knots[0], values[-1] / knots[-1])
    return np.where((x < knots[0]) | (x > knots[-1]), beyond, np.interp(x, knots, values))
