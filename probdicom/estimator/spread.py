"""How large a row's error is likely to be, learned from held-out errors."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import GammaRegressor

from probdicom.views.tabular.training_set import Reading

_PRIOR_ROWS = 30.0  # the belief that all rows are equally hard counts as this many labels
_FLOOR = 1e-9  # in deviations of the label


def cues(readings: list[Reading], consensus: np.ndarray) -> np.ndarray:
    """What may betray a large error: the views' own doubt, their disagreement, and the prediction. (rows, cues)."""
    disagreement = np.std([reading.loc for reading in readings], axis=0)
    doubts = [reading.scale for reading in readings if reading.scale is not None]
    level = np.arcsinh(consensus)
    return np.column_stack([*np.log(np.array([*doubts, disagreement]) + 1e-3), level, np.abs(level)])


@dataclass(frozen=True)
class Spread:
    """log E|error| is linear in the cues, which are held to within a deviation of the range that it was fitted on."""

    lowest: np.ndarray
    highest: np.ndarray
    slopes: np.ndarray
    intercept: float

    @classmethod
    def of(cls, cues: np.ndarray, errors: np.ndarray) -> "Spread":
        loc, scale = cues.mean(0), cues.std(0) + 0.05  # a cue that hardly varies says nothing
        sizes = np.abs(errors) + _FLOOR
        typical = sizes.mean()
        fit = GammaRegressor(alpha=_PRIOR_ROWS / len(errors), solver="newton-cholesky")
        slopes = fit.fit((cues - loc) / scale, sizes / typical).coef_ / scale
        intercept = float(np.log(typical) + fit.intercept_ - loc @ slopes)
        return cls(cues.min(0) - scale, cues.max(0) + scale, slopes, intercept)

    def __call__(self, cues: np.ndarray) -> np.ndarray:
        return np.exp(cues.clip(self.lowest, self.highest) @ self.slopes + self.intercept)
