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

from probdicom.estimator.forecast import Forecast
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
    def of(cls, residuals: Residuals) -> "ErrorShape":
        """From those of one target."""
        errors = residuals.scores[:, 0]

        def misfit(df: float) -> float:
            return minimize_scalar(lambda log: -stats.t.logpdf(errors, df, 0, np.exp(log)).sum(), bounds=(-7, 2)).fun

        df, usual = min(_DEGREES, key=misfit), min(USUAL_LEVEL, highest_level(len(errors)))
        supported = [
            level for level in _LEVELS if min(abs(level - usual), 1 - level) * len(errors) > _LEAST_BETWEEN - 0.5
        ]
        levels = np.sort([usual, *supported])
        quantiles = stats.t.isf((1 - levels) / 2, df)
        sizes = np.array([residuals.quantile(level) for level in levels]) + 1e-9 * quantiles[:, None]  # ties
        below, above = residuals.offsets(np.vstack([0 * sizes[:1], sizes]))[..., 0]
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
    """In y's units, with the batch shape (rows, [targets]). Arguments may be tensors, arrays or numbers.

    A bound holds whatever lies beyond it, so `log_prob` there is of a probability, and not of a density.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    support = constraints.real

    def __init__(self, forecasts: Sequence[Forecast], target_shape: tuple[int, ...] = ()) -> None:
        super().__init__(torch.Size([len(forecasts[0].loc), *target_shape]), validate_args=False)
        self._targets = [(forecast, ErrorShape.of(forecast.calibration)) for forecast in forecasts]

    @property
    def mean(self) -> Tensor:
        return self._each(lambda forecast, *_: forecast.moments()[0])

    @property
    def variance(self) -> Tensor:
        return self._each(lambda own, shape, _: own.moments()[1] ** 2 * (1 if own.link.bends else shape.variance()))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(torch.rand(*sample_shape, *self.batch_shape, dtype=torch.float64, device="cpu"))

    def cdf(self, value: Any) -> Tensor:
        return self._each(_cdf, value)

    def icdf(self, value: Any) -> Tensor:
        shares = np.asarray(value, dtype=float)
        if not ((shares >= 0) & (shares <= 1)).all():
            raise ValueError("icdf takes shares between 0 and 1, such as 0.95.")
        return self._each(lambda own, shape, share: own.link.undo(own.loc + own.std * shape.icdf(share)), shares)

    def log_prob(self, value: Any) -> Tensor:
        return self._each(_log_prob, value)

    def _each(self, function: Callable[[Forecast, ErrorShape, np.ndarray], np.ndarray], values: Any = 0.0) -> Tensor:
        """`function` of each target and its own values, (..., rows)."""
        values = np.asarray(values) + np.zeros(self.batch_shape)
        columns = np.moveaxis(values, -1, 0) if len(self.batch_shape) > 1 else [values]
        results = [function(*target, own) for target, own in zip(self._targets, columns, strict=True)]
        return torch.from_numpy(np.stack(results, -1).reshape(values.shape))


def _cdf(forecast: Forecast, shape: ErrorShape, y: np.ndarray) -> np.ndarray:
    lowest, highest = forecast.link.bounds
    return np.where(y < lowest, 0.0, np.where(y >= highest, 1.0, shape.cdf(forecast.error(y))))


def _log_prob(forecast: Forecast, shape: ErrorShape, y: np.ndarray) -> np.ndarray:
    (lowest, highest), error = forecast.link.bounds, forecast.error(y)
    density = shape.log_prob(error) + np.log(forecast.link.slope(y) / forecast.std)
    with np.errstate(divide="ignore"):
        mass = np.log(np.where(y == lowest, shape.cdf(error), np.where(y == highest, 1 - shape.cdf(error), 0.0)))
    return np.where((y <= lowest) | (y >= highest), mass, density)


def _through(knots: np.ndarray, values: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Piecewise linear, and proportional beyond the outermost knots."""
    beyond = x * np.where(x < 0, values[0] / knots[0], values[-1] / knots[-1])
    return np.where((x < knots[0]) | (x > knots[-1]), beyond, np.interp(x, knots, values))
