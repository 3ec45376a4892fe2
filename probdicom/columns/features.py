"""Encoded inputs in the forms that the views read. These need no labels, so the unlabelled rows sharpen them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from probdicom.columns.skew import Logarithms
from probdicom.numerics import loc_and_scale, principal_axes, soft_clip

_KNOTS = 256  # of the piecewise linear map from an input to its normal score
_RIDGE = 0.02  # directions with less variance than this are not blown up to unit size
_MAX_AXES = 300  # the principal axes are saved with the model, and later ones hold little but noise
_MAX_SPREAD_RATIO = 10  # a column this much wider among all rows would make the labelled rows all look alike


class Features(NamedTuple):
    """Some rows' inputs. The first three have the shape (rows, inputs), and about zero mean and unit variance."""

    standard: np.ndarray  # in standard deviations, soft clipped
    ranked: np.ndarray  # normal scores of the ranks, which spread a skewed input evenly
    whitened: np.ndarray  # decorrelated, which brings out the small differences between similar inputs
    levels: np.ndarray  # (rows, categories), for those of many levels; −1 is a level that no labelled row has
    principal: np.ndarray  # (rows, axes): `standard` along its principal axes, the widest first

    def take(self, rows: np.ndarray | slice) -> "Features":
        return Features(*(part[rows] for part in self))


@dataclass(frozen=True)
class FeatureMap:
    """Maps a matrix of finite numbers to `Features`."""

    loc: np.ndarray
    scale: np.ndarray
    knots: np.ndarray  # (inputs, knots), in standard deviations
    scores: np.ndarray  # (inputs, knots): the standardised normal score at each knot
    axes: np.ndarray  # (axes, inputs): the principal axes
    gains: np.ndarray  # (axes + 1,): whitening's factor along each axis, and then along every other direction
    logarithms: Logarithms = field(default_factory=Logarithms)  # are applied before all of the above

    @classmethod
    def fit(cls, X: np.ndarray, logarithms: Logarithms | None = None) -> "FeatureMap":
        logarithms = logarithms or Logarithms()
        X = logarithms(X)
        loc, scale = _robust_loc_and_scale(X)
        z = _standardised(X, loc, scale)
        # Knots are evenly spaced in normal scores, so that the tails get as many as they need.
        knot_shares = ndtr(np.linspace(-1, 1, _KNOTS) * ndtri(1 - 0.5 / len(X)))
        knot_ranks = (knot_shares * len(X)).astype(int)
        knots, scores = np.empty((2, X.shape[1], _KNOTS))
        for index, column in enumerate(np.sort(z.T)):
            first_rank, last_rank = (np.searchsorted(column, column, side) for side in ("left", "right"))
            normal = ndtri((first_rank + last_rank + 1) / (2 * len(X) + 2))  # ties share their middle rank
            centre, spread = loc_and_scale(normal)
            knots[index], scores[index] = column[knot_ranks], (normal[knot_ranks] - centre) / spread
        return cls(loc, scale, knots, scores, *_whitening(soft_clip(z)), logarithms)

    def transform(self, X: np.ndarray, levels: np.ndarray | None = None) -> Features:
        z = _standardised(self.logarithms(X), self.loc, self.scale)
        ranked = np.column_stack([np.interp(*column) for column in zip(z.T, self.knots, self.scores, strict=True)])
        standard = soft_clip(z)
        principal = standard @ self.axes.T
        whitened = principal * (self.gains[:-1] - self.gains[-1]) @ self.axes + self.gains[-1] * standard
        levels = np.zeros((len(X), 0), np.int64) if levels is None else levels
        return Features(standard, soft_clip(ranked), whitened, levels, principal)


def without_far_cells(X: np.ndarray, labelled: int) -> np.ndarray:
    """`X`, whose first rows are the `labelled` ones, without the cells that would flatten a column's scale.

    Where a column is far wider than it is among the labelled rows, each cell that lies more than their range outside
    that range is replaced by a labelled row's.
    """
    known = X[:labelled]
    low, high = known.min(0), known.max(0)
    too_wide = _robust_loc_and_scale(X)[1] / _MAX_SPREAD_RATIO > loc_and_scale(known)[1]
    far = too_wide & ((low - (high - low) > X) | (high + (high - low) < X))
    return np.where(far, known[np.arange(len(X)) % labelled], X)


def _robust_loc_and_scale(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of winsorised columns, so that one wild cell does not flatten its column."""
    low, high = np.quantile(X, [0.05, 0.95], axis=0, method="nearest")
    margin = np.where(high > low, 3 * (high - low), np.inf)
    return loc_and_scale(X.clip(low - margin, high + margin))


def _whitening(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The principal axes, and the gain that gives each about unit variance."""
    squares, axes = principal_axes(z - z.mean(0))
    variances = np.append(squares / len(z), 0)[: _MAX_AXES + 1]
    # Few rows understate the smallest variances, and new rows would be blown up along those axes.
    ridge = _RIDGE + (z.shape[1] / len(z)) ** 2
    return axes[:_MAX_AXES].copy(), np.sqrt((1 + ridge) / (variances + ridge))


def _standardised(X: np.ndarray, loc: np.ndarray, scale: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return ((X - loc) / scale).clip(-1e15, 1e15)  # so that squares stay finite
