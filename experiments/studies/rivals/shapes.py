"""The tables and the linear models of `shapes.py`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_diabetes, make_friedman1, make_regression
from sklearn.linear_model import LassoCV, LinearRegression, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


class Shape(NamedTuple):
    labels: tuple[int, ...]
    splits: int
    rivals: tuple[str, ...]


LINEAR: dict[str, Callable[[], Any]] = {
    "least squares": LinearRegression,
    "ridge": lambda: make_pipeline(StandardScaler(), RidgeCV(np.logspace(-5, 4, 28))),
    "one-hot ridge": lambda: RidgeCV(np.logspace(-5, 4, 28)),
    "lasso": lambda: make_pipeline(StandardScaler(), LassoCV(eps=0.01)),
    "PLS": lambda: GridSearchCV(PLSRegression(), {"n_components": range(1, 21)}, scoring="neg_mean_squared_error"),
}
SOIL = ("Nt", "Ciso", "CEC")
TABLES = {
    "150 lots": Shape((600,), 1, ("one-hot ridge",)),
    "150 codes": Shape((600,), 1, ("one-hot ridge",)),
    "2000 codes": Shape((4000,), 1, ("one-hot ridge",)),
    "diabetes": Shape((100, 300), 20, ("least squares", "ridge")),
    "sparse": Shape((100,), 3, ("ridge", "lasso")),
    "friedman": Shape((300,), 3, ("ridge", "lasso")),
} | dict.fromkeys(SOIL, Shape((50, 200), 10, ("ridge", "PLS")))


def load(dataset: str, seed: int, nirsoil: Path) -> tuple[pd.DataFrame, np.ndarray]:
    if dataset in SOIL:
        table = pd.read_csv(nirsoil)
        return table.drop(columns=list(SOIL)), table[dataset].to_numpy()
    if dataset == "diabetes":
        X, y = load_diabetes(return_X_y=True)
    elif dataset == "sparse":
        X, y = make_regression(600, 1000, n_informative=8, noise=30, random_state=seed)
    elif dataset == "friedman":
        X, y = make_friedman1(800, 1000, noise=1, random_state=seed)
    else:
        count, spelling = dataset.split()
        return _levels(int(count), {"lots": "lot {}", "codes": "B{:04}"}[spelling], seed)
    return pd.DataFrame(X), y


def _levels(count: int, spelling: str, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """y = x + an effect of deviation 2 for each level + noise of deviation 0.2."""
    random = np.random.default_rng(seed)
    level, (x, noise) = random.integers(count, size=5000), random.normal(size=(2, 5000))
    y = x + random.normal(0, 2, count)[level] + 0.2 * noise
    return pd.DataFrame({"level": map(spelling.format, level), "x": x}), y
