"""What people would use instead, each with its defaults and on the labelled rows alone."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from probdicom.datasets import Split
from probdicom.estimator.held_out import root_mean_square
from studies.rivals.timing import timed
from studies.scoring import LEVEL, scores

CONFORMAL_FOLDS = 5
_MAX_LENGTH_SCALES = 100


def extra_trees(inputs: int, seed: int, threads: int) -> Any:
    return ExtraTreesRegressor(300, random_state=seed, n_jobs=threads)


def catboost(inputs: int, seed: int, threads: int) -> Any:
    from catboost import CatBoostRegressor

    return CatBoostRegressor(random_seed=seed, verbose=False, thread_count=threads, allow_writing_files=False)


def gaussian_process(inputs: int, seed: int, threads: int) -> Any:
    lengths = np.full(inputs if inputs <= _MAX_LENGTH_SCALES else 1, math.sqrt(inputs))
    kernel = kernels.ConstantKernel() * kernels.Matern(lengths, (1e-2, 1e3), nu=2.5) + kernels.WhiteKernel(0.1)
    return make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True, random_state=seed))


def realmlp(inputs: int, seed: int, threads: int) -> Any:
    from pytabkit import RealMLP_TD_Regressor

    return RealMLP_TD_Regressor(random_state=seed, device="cpu", n_threads=threads)


RIVALS: dict[str, Callable[[int, int, int], Any]] = {
    "extra-trees": extra_trees,
    "catboost": catboost,
    "gp": gaussian_process,
    "realmlp": realmlp,
}


def run_rival(name: str, data: Split, seed: int, threads: int) -> dict[str, float]:
    """Fit on all labels. The interval is conformal, from the residuals of five more fits, which are timed too."""
    labelled = ~np.isnan(data.y_train)
    X, y = data.X_train[labelled], data.y_train[labelled]
    RIVALS[name](X.shape[1], seed, threads)  # its import is not timed
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), timed(threads) as times:
        model = RIVALS[name](X.shape[1], seed, threads).fit(X, y)
        residuals = y.copy()
        for kept, held in KFold(CONFORMAL_FOLDS, shuffle=True, random_state=seed).split(X):
            residuals[held] -= RIVALS[name](X.shape[1], seed, threads).fit(X[kept], y[kept]).predict(X[held])
    mean = model.predict(data.X_test)
    std = model.predict(data.X_test, return_std=True)[1] if name == "gp" else root_mean_square(residuals)
    half_width = conformal_bound(residuals)
    return scores(data.y_test, mean, std, mean[:, None] + [-half_width, half_width]) | times


def conformal_bound(residuals: np.ndarray) -> float:
    return float(np.sort(np.abs(residuals))[math.ceil(LEVEL * (len(residuals) + 1)) - 1])
