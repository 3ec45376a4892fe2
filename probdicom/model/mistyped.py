"""Input cells that are probably mistyped: far outside the labelled range, while a closely correlated column is not.

A view that follows a trend would extrapolate such a cell to an absurd label, so the views read the row without it. The
cell may still be a real anomaly, and no label can tell. So the interval is widened toward the prediction that believes
it. Under a curved link, where a wider spread must leave the mean in place, it may stop well short of that.
"""

import numpy as np

from probdicom.model.covariance import Covariance
from probdicom.model.extrapolation import beyond

_MIN_RANGES_OUTSIDE = 2  # in widths of the labelled range; a nearer value may well be real, and does less harm
_MIN_CORRELATION = 0.95
_STANDARD_ERRORS = 2  # by which a correlation must pass that, so that few labelled rows cannot give it by chance


def mistyped_cells(z: np.ndarray, limits: np.ndarray, covariance: Covariance, labelled: int) -> np.ndarray:
    """A mask of `z`, which is in the units of `Points.z`. Shape: (rows, numeric columns).

    The `limits` and the `covariance` are those of so many `labelled` rows.
    """
    excess, widths = beyond(limits, z).max(0), limits[1] - limits[0]
    is_far = (excess > _MIN_RANGES_OUTSIDE * widths) & (widths > 0)
    if labelled <= 3 or not is_far.any():
        return np.zeros_like(is_far)
    columns, loadings = np.flatnonzero(is_far.any(0)), covariance.axes.T * np.sqrt(covariance.variances)
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True).clip(1e-12)
    # Fisher's transform of a correlation has the standard error 1 / √(n − 3).
    critical = np.tanh(np.arctanh(_MIN_CORRELATION) + _STANDARD_ERRORS / np.sqrt(labelled - 3))
    are_close = np.abs(loadings @ loadings[columns].T) > critical  # (numeric columns, columns)
    is_ordinary = (excess == 0) & ~np.isnan(z)
    is_far[:, columns] &= is_ordinary.astype(np.float32) @ are_close > 0
    return is_far
