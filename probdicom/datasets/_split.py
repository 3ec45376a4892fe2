"""The split into test, labelled and unlabelled rows that every reported figure uses."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Split(NamedTuple):
    """The labelled training rows come first; `y_train` is NaN on the others."""

    X_train: NDArray[np.float64]
    y_train: NDArray[np.float64]
    X_test: NDArray[np.float64]
    y_test: NDArray[np.float64]


def split(X: ArrayLike, y: ArrayLike, *, labels: int, seed: int, test_rows: int = 1000) -> Split:
    """Shuffle the rows, hold out the first `test_rows`, keep the next `labels` labels and hide the rest.

    The test rows do not depend on `labels`, and a smaller labelled set is part of every larger one.
    """
    X, y = np.asarray(X, dtype=np.float64), np.asarray(y, dtype=np.float64)
    if X.ndim == 0 or X.shape[:1] != y.shape[:1]:
        raise ValueError(f"X and y must have the same number of rows, got shapes {X.shape} and {y.shape}")
    for name, count in (("labels", labels), ("test_rows", test_rows)):
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be a positive integer, got {count!r}")
    if test_rows + labels > len(X):
        raise ValueError(f"{len(X)} rows are too few for {test_rows} test rows and {labels} labels: lower one of them")
    if not np.isfinite(y).all():
        raise ValueError("y has NaN or infinite values, but any row may be drawn as a test or labelled row")
    test, train = np.split(np.random.default_rng(seed).permutation(len(X)), [test_rows])
    y_train = y[train]
    y_train[labels:] = np.nan
    return Split(X[train], y_train, X[test], y[test])
