"""Groups of columns that a table plainly has: those of one prefix, or that vary together and apart from others."""

import re
from collections import defaultdict

import numpy as np
from sklearn.utils.extmath import randomized_svd

MAX_GROUPS = 6
_MIN_COLUMNS, _MAX_COLUMNS, _MAX_ROWS = 8, 2000, 3000
_FEW_VALUES = 10
_APART = 0.3  # the most that the mean r² between two groups may be, as a share of that within either


def find_groups(x: np.ndarray, names: list[str], seed: int) -> dict[str, np.ndarray]:
    """Positions in `x`, whose columns have those `names`. Only measurements are grouped, and not flags or codes."""
    x = x[:_MAX_ROWS]
    measured = np.flatnonzero((np.diff(np.sort(x[:300], axis=0), axis=0) > 0).sum(0) >= _FEW_VALUES)
    by_prefix = defaultdict(list)
    for column in measured:
        by_prefix[re.split(r"[\W_\d]", names[column])[0]].append(column)
    groups = [np.array(columns) for columns in by_prefix.values() if len(columns) >= _MIN_COLUMNS]
    if not 2 <= len(groups) <= MAX_GROUPS and 2 * _MIN_COLUMNS <= len(measured) <= _MAX_COLUMNS:
        groups = [measured[part] for part in _clusters(_affinity(x[:, measured]), np.arange(len(measured)), seed)]
    groups = sorted(sorted(groups, key=len)[-MAX_GROUPS:], key=min)
    return {f"{names[group[0]]} … {names[group[-1]]}": group for group in groups} if len(groups) > 1 else {}


def _affinity(x: np.ndarray) -> np.ndarray:
    """Squared correlations, less what chance gives."""
    x = (x - x.mean(0)) / np.linalg.norm(x - x.mean(0), axis=0)
    affinity = np.square(x.T @ x) - 1 / len(x)
    np.fill_diagonal(affinity, 0)
    return affinity


def _clusters(affinity: np.ndarray, columns: np.ndarray, seed: int) -> list[np.ndarray]:
    """By spectral bisection, for as long as the halves are plainly apart."""
    if len(columns) < 2 * _MIN_COLUMNS:
        return [columns]
    own = affinity[np.ix_(columns, columns)]
    degree = own.sum(1).clip(0)
    root = np.sqrt(degree + 0.1 * degree.mean() + 1e-12)  # a column that is like no other must not decide the cut
    order = np.argsort(randomized_svd(own / root / root[:, None], 2, random_state=seed)[0][:, 1] / root)
    corners = own[np.ix_(order, order)].cumsum(0).cumsum(1)
    size = np.arange(_MIN_COLUMNS, len(columns) - _MIN_COLUMNS + 1)  # of the first half, for each cut
    first, rest = corners[size - 1, size - 1], len(columns) - size
    across = corners[size - 1, -1] - first
    second = corners[-1, -1] - first - 2 * across
    within = np.minimum(first / (size * (size - 1)), second / (rest * (rest - 1)))
    chance = 4 * np.median(np.abs(own)) / np.minimum(size, rest) ** 0.5  # what the best of many cuts would find
    ratio = (across.clip(0) / (size * rest) + 1e-12) / (within - chance).clip(1e-12)
    if ratio.min() > _APART:
        return [columns]
    halves = np.split(columns[order], [size[ratio.argmin()]])
    return [part for half in halves for part in _clusters(affinity, np.sort(half), seed)]
