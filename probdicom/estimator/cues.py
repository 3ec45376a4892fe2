"""What may betray a large error: the views' own doubt, their disagreement, and the prediction."""

from dataclasses import dataclass

import numpy as np

from probdicom.views.readings import Readings


@dataclass(frozen=True)
class Cues:
    """Standardised, and held to within a deviation of their range on the held-out rows."""

    weights: np.ndarray  # (M,), for a first guess at the prediction
    lowest: np.ndarray
    highest: np.ndarray
    loc: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, held_out: Readings, y: np.ndarray) -> "Cues":
        weights = (np.square(held_out.views.mean(0) - y[:, None]).mean(0) + 1e-12) ** -2
        weights /= weights.sum()
        cues = _raw(held_out, weights)
        scale = cues.std(0) + 0.05  # a cue that hardly varies says nothing
        return cls(weights, cues.min(0) - scale, cues.max(0) + scale, cues.mean(0), scale)

    def __call__(self, readings: Readings) -> np.ndarray:
        """Shape: (rows, cues)."""
        return (_raw(readings, self.weights).clip(self.lowest, self.highest) - self.loc) / self.scale


def _raw(readings: Readings, weights: np.ndarray) -> np.ndarray:
    views = readings.views.mean(0)
    level = np.arcsinh(views @ weights)
    return np.column_stack([np.log(np.c_[readings.doubts, views.std(1)] + 1e-3), level, np.abs(level)])
