"""What the censored labels probably were."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probdicom.estimator.forecast import Forecast
from probdicom.estimator.model import CENSORED_DOUBT, Model
from probdicom.estimator.predictive import ErrorShape

_SHARES = (np.arange(64) + 0.5) / 64
_ONE_DEVIATION = 0.683


class Guessed(NamedTuple):
    """How far the means that stand in for limits may be off, each (rows, targets). Both are 0 for any other row."""

    shared: np.ndarray  # the model's error beyond the limits, which no number of rows averages out
    own: np.ndarray


def beyond_limits(forecast: Forecast, limit: np.ndarray, side: np.ndarray, level: float) -> np.ndarray:
    """The mean and the interval of labels that lie on that `side` of their `limit`. Shape: (rows, 3).

    They lie strictly within a bound, unless some exact label shows that values gather there.
    """
    shape, (lowest, highest) = ErrorShape.of(forecast.calibration), forecast.link.bounds
    first, last = (
        share if _is_open(forecast, bound) else shape.cdf(forecast.error(np.full(len(limit), bound)))
        for share, bound in ((0.0, lowest), (1.0, highest))
    )
    shares, below = np.r_[(1 - level) / 2, (1 + level) / 2, _SHARES][:, None], shape.cdf(forecast.error(limit))
    first, last = np.where(side < 0, first, below), np.where(side < 0, below, last)
    errors = shape.icdf((first + (last - first) * shares).clip(1e-12, 1 - 1e-12))
    values = forecast.link.undo(forecast.loc + forecast.std * errors)
    values = values.clip(np.where(side > 0, limit, lowest), np.where(side < 0, limit, highest))
    return np.column_stack([values[2:].mean(0), *values[:2]])


def with_limits_estimated(model: Model, table: pd.DataFrame, targets: np.ndarray) -> tuple[np.ndarray, Guessed | None]:
    """The fitted table's `targets`, with a mean in place of each limit."""
    if model.measured is None or model.labelled is None or not model.measured.side.any():
        return targets, None
    rows, targets = model.labelled[model.measured.side.any(1)], targets.copy()
    written, guessed = model.written(rows), Guessed(*np.zeros((2, *targets.shape)))
    for target, forecast in enumerate(model.forecasts(*model.unseen(table, rows))):
        own = np.flatnonzero(written.side[:, target])
        limit, side = written.y[own, target], written.side[own, target]
        mean, lower, upper = beyond_limits(forecast.take(own), limit, side, _ONE_DEVIATION).T
        targets[rows[own], target] = mean
        guessed.shared[rows[own], target] = CENSORED_DOUBT * np.abs(mean - limit)
        guessed.own[rows[own], target] = (upper - lower) / 2
    return targets, guessed


def _is_open(forecast: Forecast, bound: float) -> bool:
    """Whether the model's values past `bound` are values at it."""
    return np.isinf(bound) or np.isclose(forecast.calibration.observed, forecast.link(np.array(bound)), 1e-12, 0).any()
