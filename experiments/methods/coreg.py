"""COREG (Zhou and Li, 2005): two nearest-neighbour regressors, under different metrics, label rows for each other.

Each round, each picks from a pool the row whose predicted label most lowers its error on that row's labelled
neighbours. With the paper's pool of 100 and 100 rounds, it sees at most 300 unlabelled rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.neighbors import KNeighborsRegressor

from methods import Fit, Task

ORDERS = (2, 5)  # of the Minkowski metrics
NEIGHBOURS = (2, 3, 5, 8)
POOL, ROUNDS = 100, 100


def most_helpful(distances: np.ndarray, labels: np.ndarray, pool: list[int], k: int) -> tuple[int, float] | None:
    """The row of `pool` that helps most and its predicted label, if any helps. `labels` is NaN where unknown."""
    known = np.flatnonzero(~np.isnan(labels))
    around = known[distances[np.ix_(np.array(pool), known)].argsort(1, kind="stable")[:, :k]]  # (pool, k)
    guesses = labels[around].mean(1)
    rows, position = np.unique(around.ravel(), return_inverse=True)
    theirs = known[distances[np.ix_(rows, known)].argsort(1, kind="stable")[:, :k]][position].reshape(-1, k, k)
    errors, farthest = labels[around] - labels[theirs].mean(-1), theirs[..., -1]
    # No refit is needed: the new row changes a prediction only by displacing the farthest neighbour.
    displaces = distances[np.array(pool)[:, None], around] < distances[around, farthest]
    gains = (errors**2 - (errors - displaces * (guesses[:, None] - labels[farthest]) / k) ** 2).sum(1)
    best = gains.argmax()
    return (pool[best], guesses[best]) if gains[best] > 0 else None


def co_train(distances: list[np.ndarray], y: np.ndarray, k: int, rounds: int = ROUNDS) -> np.ndarray:
    """Each regressor's labels, (2, rows), for rows of which the first have the labels `y`."""
    labels = np.full((2, len(distances[0])), np.nan)
    labels[:, : len(y)] = y
    waiting = list(range(len(y), labels.shape[1]))
    for _ in range(rounds):
        picks = {}
        for own in range(2):
            if waiting and (pick := most_helpful(distances[own], labels[own], waiting[:POOL], k)):
                picks[1 - own] = pick
                waiting.remove(pick[0])
        if not picks:
            break
        for other, (row, label) in picks.items():
            labels[other, row] = label
    return labels


def fit(task: Task) -> Fit:
    labelled, y, unlabelled = task.arrays(max_unlabelled=POOL + 2 * ROUNDS)
    x = np.concatenate([labelled, unlabelled])
    distances = [squareform(pdist(x, "minkowski", p=order)) for order in ORDERS]

    def trained(k: int) -> Callable[[Any], np.ndarray]:
        labels = co_train(distances, y, k)
        pair = [
            KNeighborsRegressor(k, p=order).fit(x[known], own[known])
            for order, own, known in zip(ORDERS, labels, ~np.isnan(labels), strict=True)
        ]
        return lambda rows: np.mean([regressor.predict(np.asarray(rows)) for regressor in pair], axis=0)

    return task.best_of(trained, k=[k for k in NEIGHBOURS if k <= len(y)])
