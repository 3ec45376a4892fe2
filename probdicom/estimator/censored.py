"""What the censored labels probably were."""

import numpy as np
import pandas as pd

from probdicom.estimator.forecast import Forecast
from probdicom.estimator.model import Model
from probdicom.estimator.predictive import ErrorShape

_SHARES = (np.arange(64) + 0.5) / 64


def beyond_limits(forecast: Forecast, limit: np.ndarray, side: np.ndarray, level: float) -> np.ndarray:
    """The mean and the interval of labels that lie on that `side` of their `limit`. Shape: (rows, 3)."""
    shape, (lowest, highest) = ErrorShape.of(forecast.calibration), forecast.link.bounds
    shares, below = np.r_[(1 - level) / 2, (1 + level) / 2, _SHARES][:, None], shape.cdf(forecast.error(limit))
    shares = np.where(side < 0, below * shares, below + (1 - below) * shares).clip(1e-12, 1 - 1e-12)
    values = forecast.link.undo(forecast.loc + forecast.std * shape.icdf(shares))
    values = values.clip(np.where(side > 0, limit, lowest), np.where(side < 0, limit, highest))
    return np.column_stack([values[2:].mean(0), *values[:2]])


def with_limits_estimated(model: Model, table: pd.DataFrame, targets: np.ndarray) -> np.ndarray:
    """The fitted table's `targets`, with a mean in place of each limit."""
    if model.measured is None or model.labelled is None or not model.measured.side.any():
        return targets
    rows, targets = model.labelled[model.measured.side.any(1)], targets.copy()
    written = model.written(rows)
    for target, forecast in enumerate(model.forecasts(*model.unseen(table, rows))):
        y, side = written.y[:, target], written.side[:, target]
        targets[rows, target] = np.where(side == 0, y, beyond_limits(forecast, y, side, 0.5)[:, 0])
    return targets
