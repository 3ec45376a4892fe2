"""What may betray a large error: the views' own doubt, their disagreement, the prediction, and a missing view."""

from dataclasses import dataclass, field

import numpy as np

from probdicom.views.readings import Readings

_LEAST_GAPS = 5  # held-out rows without a view, from which the prior can learn what that costs
_LEAST_COST = 1.2  # a factor on the variance: a few labels may well favour the views that are left


@dataclass(frozen=True)
class Cues:
    """Standardised, and held to within a deviation of their range on the held-out rows."""

    weights: np.ndarray  # (M,), for a first guess at the prediction
    lowest: np.ndarray
    highest: np.ndarray
    loc: np.ndarray
    scale: np.ndarray
    gaps: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # the views whose absence is a cue
    moments: np.ndarray | None = None  # (M, M): the mean products of the views' held-out errors

    @classmethod
    def of(cls, held_out: Readings, errors: np.ndarray) -> "Cues":
        """`errors` are the views', (rows, M)."""
        there, errors = 1.0 * ~np.isnan(errors), np.nan_to_num(errors)
        moments, gaps = errors.T @ errors / (there.T @ there).clip(1), np.flatnonzero((1 - there).sum(0) >= _LEAST_GAPS)
        weights = (moments.diagonal() + 1e-12) ** -2
        weights /= weights.sum()
        cues = _raw(held_out, weights, gaps)
        scale = cues.std(0) + 0.05  # a cue that hardly varies says nothing
        return cls(weights, cues.min(0) - scale, cues.max(0) + scale, cues.mean(0), scale, gaps, moments)

    def __call__(self, readings: Readings) -> np.ndarray:
        """Shape: (rows, cues)."""
        return (_raw(readings, self.weights, self.gaps).clip(self.lowest, self.highest) - self.loc) / self.scale

    def relief(self, missing: np.ndarray, precisions: np.ndarray) -> np.ndarray:
        """A factor on the scales of rows whose `missing` views the held-out rows had. Shapes: (rows, M) -> (rows,).

        Views err together, so losing one costs less than its precision. It costs what it would have on those rows.
        """
        assert self.moments is not None
        foreseen = missing & np.isin(np.arange(missing.shape[1]), self.gaps)
        left, usual = precisions * ~missing, precisions * ~foreseen
        errors = [(own @ self.moments * own).sum(1).clip(1e-300) / own.sum(1) ** 2 for own in (left, usual)]
        return np.sqrt(((errors[0] / errors[1]).clip(_LEAST_COST) * left.sum(1) / usual.sum(1)).clip(max=1))


def _raw(readings: Readings, weights: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    views = readings.views.mean(0)
    level = np.arcsinh(np.nan_to_num(views) @ weights / (~np.isnan(views) @ weights))
    return np.column_stack(
        [np.log(np.c_[readings.doubts, np.nanstd(views, 1)] + 1e-3), level, np.abs(level), np.isnan(views[:, gaps])]
    )
