"""Three ways to place a row among the others. They need no labels, so unlabelled rows sharpen them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

_KNOTS = 256
_LINEAR_RANGE = 4.0  # deviations; single values in real tables lie 100 out
_RIDGE = 0.02  # directions with less variance than this are not blown up to unit size
_MAX_AXES = 300


class Features(NamedTuple):
    """Each has the shape (rows, inputs), and about zero mean and unit variance."""

    standard: np.ndarray  # in standard deviations, with logarithmic tails
    ranked: np.ndarray  # normal scores of the ranks, which spread a skewed input evenly
    whitened: np.ndarray  # decorrelated, which brings out the small differences between similar inputs

    def take(self, rows: np.ndarray | slice) -> "Features":
        return Features(*(part[rows] for part in self))


@dataclass(frozen=True)
class FeatureMap:
    loc: np.ndarray
    scale: np.ndarray
    knots: np.ndarray  # (inputs, knots), in standard deviations
    scores: np.ndarray  # (inputs, knots): the standardised normal score at each knot
    axes: np.ndarray  # (axes, inputs): the principal ones
    gains: np.ndarray  # (axes + 1,): whitening's factor along each, and then along every other direction

    @classmethod
    def of(cls, X: np.ndarray) -> "FeatureMap":
        low, high = np.quantile(X, [0.05, 0.95], axis=0, method="nearest")
        reach = np.where(high > low, 3 * (high - low), np.inf)  # one wild cell must not flatten its column
        loc, scale = loc_and_scale(X.clip(low - reach, high + reach))
        z = _standardised(X, loc, scale)
        picks = (ndtr(np.linspace(-1, 1, _KNOTS) * ndtri(1 - 0.5 / len(X))) * len(X)).astype(int)
        knots, scores = np.empty((2, X.shape[1], _KNOTS))
        for index, column in enumerate(np.sort(z.T)):
            below, through = (np.searchsorted(column, column, side) for side in ("left", "right"))
            normal = ndtri((below + through + 1) / (2 * len(X) + 2))  # ties share their middle rank
            centre, spread = loc_and_scale(normal)
            knots[index], scores[index] = column[picks], (normal[picks] - centre) / spread
        return cls(loc, scale, knots, scores, *_whitening(_tamed(z)))

    def __call__(self, X: np.ndarray) -> Features:
        z = _standardised(X, self.loc, self.scale)
        ranked = np.column_stack([np.interp(*column) for column in zip(z.T, self.knots, self.scores, strict=True)])
        standard = _tamed(z)
        along = standard @ self.axes.T * (self.gains[:-1] - self.gains[-1])
        return Features(standard, _tamed(ranked), along @ self.axes + self.gains[-1] * standard)


def loc_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation along the first axis, in any units. A constant has the deviation of its size, or 1."""
    size = np.abs(values).max(0)
    size = np.where(size > 0, size, 1.0)  # squares of the values themselves could overflow
    unit = values / size
    return unit.mean(0) * size, np.where(np.ptp(unit, axis=0) > 0, unit.std(0), 1.0) * size


def _whitening(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, sizes, axes = np.linalg.svd(z - z.mean(0), full_matrices=False)
    variances = np.append(sizes**2 / len(z), 0)[: _MAX_AXES + 1]
    # Few rows understate the smallest variances, and new rows would be blown up along those axes.
    ridge = _RIDGE + (z.shape[1] / len(z)) ** 2
    return axes[:_MAX_AXES].copy(), np.sqrt((1 + ridge) / (variances + ridge))


def _standardised(X: np.ndarray, loc: np.ndarray, scale: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return ((X - loc) / scale).clip(-1e15, 1e15)


def _tamed(z: np.ndarray) -> np.ndarray:
    inside = z.clip(-_LINEAR_RANGE, _LINEAR_RANGE)
    return inside + np.arcsinh(z - inside)
