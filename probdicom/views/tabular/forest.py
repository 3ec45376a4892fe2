"""Extremely randomised trees, grown by scikit-learn."""

from typing import Any

import numpy as np
import sklearn
from sklearn.tree import ExtraTreeRegressor

_MAX_LEAVES = 1000  # roughly: more labels make the leaves larger, and not the saved model


def grow(X: np.ndarray, y: np.ndarray, weight: np.ndarray, count: int, share: float, seed: int) -> list[Any]:
    """`ExtraTreesRegressor` without its checks and copies, which cost more than a tree on a few hundred rows."""
    X, leaf = np.asfortranarray(X, np.float32), max(2, len(y) // (2 * _MAX_LEAVES))
    tree = ExtraTreeRegressor(max_features=share, min_samples_leaf=leaf, random_state=np.random.RandomState(seed))
    if np.ptp(weight):  # or rows that hardly count would get leaves of their own
        tree.min_weight_fraction_leaf = 0.5 / len(y)
    with sklearn.config_context(skip_parameter_validation=True):
        return [tree.fit(X, y, weight if np.ptp(weight) else None, check_input=False).tree_ for _ in range(count)]
