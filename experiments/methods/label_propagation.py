"""Label propagation (Zhu and Ghahramani, 2002): each unlabelled row takes the weighted mean of its neighbours.

The graph joins nearest neighbours with Gaussian weights, and its fixed point is found as a linear system. Validation
and test rows are not in the graph: they too take the weighted mean of their neighbours in it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg
from scipy.special import softmax
from sklearn.neighbors import NearestNeighbors

from methods import Fit, Task

NEIGHBOURS = 15
_PULL = 1e-6  # toward the mean label, 0, for rows that no path joins to a label


def propagate(weights: sparse.csr_matrix, y: np.ndarray) -> np.ndarray:
    """The label of every node of a symmetric graph, whose first nodes are clamped to `y`."""
    free = weights[len(y) :]
    degrees = np.asarray(free.sum(1)).ravel() * (1 + _PULL) + 1e-30
    laplacian = sparse.diags(degrees) - free[:, len(y) :]
    solution, _ = cg(laplacian, free[:, : len(y)] @ y, rtol=1e-9, M=sparse.diags(1 / degrees))
    return np.concatenate([y, solution])


def trained(task: Task, unlabelled_rows: int, bandwidth: float) -> Callable[[Any], np.ndarray]:
    """`bandwidth` is in units of the median length of an edge."""
    labelled, y, unlabelled = task.arrays(unlabelled_rows)
    x = np.concatenate([labelled, unlabelled]).astype(float)
    index = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(x) - 1), algorithm="brute").fit(x)
    graph = index.kneighbors_graph(mode="distance")
    scale = bandwidth * np.median(graph.data[graph.data > 0])
    graph.data = np.exp(-np.minimum((graph.data / scale) ** 2, 12))  # or the solver would not see far rows
    labels = propagate(graph.maximum(graph.T), y)

    def predict(rows: Any) -> np.ndarray:
        distances, neighbours = index.kneighbors(np.asarray(rows, dtype=float))
        return (softmax(-((distances / scale) ** 2), axis=1) * labels[neighbours]).sum(1)

    return predict


def fit(task: Task) -> Fit:
    return task.best_of(partial(trained, task), unlabelled_rows=(100, 1000, 5000), bandwidth=(0.4, 1))
