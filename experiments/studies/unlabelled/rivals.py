"""Simple uses of a wide table. The labels choose each one's number of components."""

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 20)


def predictions(X: np.ndarray, y: np.ndarray, new: np.ndarray, split: int | None) -> dict[str, np.ndarray]:
    """`y` has NaN in the unlabelled rows. The columns before `split` are one instrument, and the rest another."""
    known = np.isfinite(y)
    scaler = StandardScaler().fit(X)
    X, new, y = scaler.transform(X), scaler.transform(new), y[known]
    components = PCA(min(_COUNTS[-1], X.shape[1]), random_state=0).fit(X).components_.T
    found = {"PCA + ridge": _ridge(X[known] @ components, y, new @ components), "PLS": _pls(X[known], y, new)}
    if split is not None:
        canonical = _canonical(X[:, :split], X[:, split:])
        found["CCA + ridge"] = _ridge(X[known] @ canonical, y, new @ canonical)
    return found


def _ridge(z: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    fits = [RidgeCV(len(y) * np.logspace(-6, 3, 19)).fit(z[:, :count], y) for count in _COUNTS]
    best = max(fits, key=lambda fit: fit.best_score_)
    return best.predict(new[:, : best.n_features_in_])


def _pls(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    most, errors = min(_COUNTS[-1], len(y) // 2, np.linalg.matrix_rank(X - X.mean(0)) - 1), 0
    for kept, held in KFold(5).split(X):
        fit = PLSRegression(most, scale=False).fit(X[kept], y[kept])  # which holds every smaller model
        errors += np.square((fit.transform(X[held]) * fit.y_loadings_).cumsum(1) + y[kept].mean() - y[held, None]).sum(
            0
        )
    return PLSRegression(np.argmin(errors) + 1, scale=False).fit(X, y).predict(new)


def _canonical(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The weights of the sums of each pair of canonical variates."""
    roots = [np.linalg.inv(np.linalg.cholesky(own.T @ own / len(own) + 1e-3 * np.eye(own.shape[1]))) for own in (a, b)]
    left, _, right = np.linalg.svd(roots[0] @ a.T @ b @ roots[1].T, full_matrices=False)
    return np.vstack([roots[0].T @ left, roots[1].T @ right.T])
