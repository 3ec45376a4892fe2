"""What the unlabelled rows gained, from the held-out errors of two fits on the same folds."""

import numpy as np
from scipy.stats import t as student

from probdicom.estimator.held_out import root_mean_square
from probdicom.estimator.model import Model


def gain_over(alone: Model, model: Model) -> np.ndarray:
    """`alone` is `model` without the unlabelled rows."""
    before, after = (own.in_units(own.residuals) for own in (alone, model))
    root = np.sqrt(after.counts)[:, None]
    return paired_gain(root * (before.predicted - after.observed), root * after.errors, after.group)


def paired_gain(alone: np.ndarray, errors: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The share by which the RMSE of `errors` lies below that of `alone`, and the ends of its 95 % interval.

    The interval is the delta method's for the logarithm of their ratio. A `group` counts once, as its rows err
    together. Shapes: (rows, targets), twice, and (rows,) -> (3, targets).
    """
    before, after = (root_mean_square(own) for own in (alone, errors))
    differences = np.square(errors / np.where(after > 0, after, 1)) - np.square(alone / np.where(before > 0, before, 1))
    sums = np.array([np.bincount(group, own) for own in differences.T])  # (targets, groups)
    groups = sums.shape[1]
    margin = student.ppf(0.975, groups - 1) * 0.5 * np.sqrt(groups) * sums.std(1, ddof=1) / len(group)
    ratio = np.where(before > 0, after / np.where(before > 0, before, 1), 1)
    return 1 - ratio * np.exp([0 * margin, margin, -margin])
