"""Three ways to place a row among the others. They need no labels, so unlabelled rows sharpen them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

_KNOTS = 256
_LINEAR_RANGE = 4.0  # deviations; single values in real tables lie 100 out
_RIDGE = 0.02  # directions with less variance than this are not blown up to unit size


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
    whitening: np.ndarray  # (inputs, inputs)

    @classmethod
    def of(cls, X: np.ndarray) -> "FeatureMap":
        loc, scale = moments(X)
        z = (X - loc) / scale
        picks = (ndtr(np.linspace(-1, 1, _KNOTS) * ndtri(1 - 0.5 / len(X))) * len(X)).astype(int)
        knots, scores = np.empty((2, X.shape[1], _KNOTS))
        for index, column in enumerate(np.sort(z.T)):
            below, through = (np.searchsorted(column, column, side) for side in ("left", "right"))
            normal = ndtri((below + through + 1) / (2 * len(X) + 2))  # ties share their middle rank
            centre, spread = moments(normal)
            knots[index], scores[index] = column[picks], (normal[picks] - centre) / spread
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(_tamed(z).T)))
        return cls(loc, scale, knots, scores, axes / np.sqrt(variances.clip(0) + _RIDGE) @ axes.T)

    def __call__(self, X: np.ndarray) -> Features:
        z = (X - self.loc) / self.scale
        ranked = np.column_stack([np.interp(*column) for column in zip(z.T, self.knots, self.scores, strict=True)])
        standard = _tamed(z)
        return Features(standard, _tamed(ranked), standard @ self.whitening)


def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation along the first axis, in any units. A constant has the deviation of its size, or 1."""
    size = np.abs(values).max(0)
    size = np.where(size > 0, size, 1.0)  # squares of the values themselves could overflow
    unit = values / size
    return unit.mean(0) * size, np.where(np.ptp(unit, axis=0) > 0, unit.std(0), 1.0) * size


def _tamed(z: np.ndarray) -> np.ndarray:
    inside = z.clip(-_LINEAR_RANGE, _LINEAR_RANGE)
    return inside + np.arcsinh(z - inside)
