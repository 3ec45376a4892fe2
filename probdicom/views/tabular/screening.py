"""Which inputs the label depends on."""

import numpy as np

from probdicom.views.tabular.forest import grow

_CANDIDATES, _MAX_ROWS, _MAX_PICKS = 256, 2000, 80


def relevance(X: np.ndarray, y: np.ndarray, weight: np.ndarray, trees: int, seed: int) -> np.ndarray:
    """Each input's share of the variance that a small forest explains. Very many inputs are shortlisted first."""
    rows = np.random.default_rng(seed).permutation(len(y))[:_MAX_ROWS]
    X, y, shares = X[rows], y[rows], np.zeros(X.shape[1])
    listed = _shortlist(X, y) if X.shape[1] > _CANDIDATES else np.arange(X.shape[1])
    for tree in grow(X[:, listed], y, weight[rows], trees, 0.5, seed):
        shares[listed] += tree.compute_feature_importances() / trees
    return shares


def forward_selection(X: np.ndarray, y: np.ndarray) -> list[int]:
    """Inputs in the order in which each best matches what a linear model of the earlier ones leaves unexplained."""
    X, residual, picks = _unit(X), y - y.mean(), list[int]()
    basis = np.zeros((min(_MAX_PICKS, X.shape[1], len(y) // 3), len(y)))
    for direction in basis:
        match = np.abs(residual @ X)
        match[picks] = -1
        picks.append(int(match.argmax()))
        direction[:] = _unit(X[:, picks[-1]] - basis @ X[:, picks[-1]] @ basis)
        residual -= direction * (direction @ residual)
    return picks


def _shortlist(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The inputs along which the label rises or bends, and those that a stronger one hides."""
    scores = np.square(y @ _unit(X)) + np.square(y @ _unit(X**2))
    scores[forward_selection(X, y)] = np.inf
    return np.sort(np.argsort(-scores, kind="stable")[:_CANDIDATES])


def _unit(X: np.ndarray) -> np.ndarray:
    X = X - X.mean(0)
    return X / (np.linalg.norm(X, axis=0) + 1e-9)
