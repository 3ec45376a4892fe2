"""How the studies on tables score a method, and sum its scores up over seeds."""

import time
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.metrics import root_mean_squared_error as rmse

from probdicom import DiCoMRegressor
from probdicom.datasets import Split
from studies.study import mean_and_deviation

KEYS = ["dataset", "method", "labels", "seed"]
LEVEL = 0.9
PARKINSONS_NOTE = "parkinsons repeats each patient over many rows: it measures interpolation, not new patients."


def scores(y: np.ndarray, mean: np.ndarray, std: np.ndarray, interval: np.ndarray | None = None) -> dict[str, float]:
    """`interval` is (rows, 2); without one, the Gaussian's is scored."""
    lower, upper = norm.interval(LEVEL, mean, std) if interval is None else interval.T
    return {
        "rmse": float(rmse(y, mean)),
        "log_density": float(norm.logpdf(y, mean, std).mean()),
        "coverage": float(np.mean((lower <= y) & (y <= upper))),
        "width": float(np.mean(upper - lower)),
    }


def fit_and_score(model: DiCoMRegressor, data: Split) -> dict[str, float]:
    start = time.perf_counter()
    model.fit(data.X_train, data.y_train)
    seconds = time.perf_counter() - start
    mean, std = model.predict(data.X_test, return_std=True)
    return scores(data.y_test, mean, std, model.predict_interval(data.X_test, LEVEL)) | {"seconds": seconds}


def summary(results: pd.DataFrame, **more: tuple[str, Any]) -> pd.DataFrame:
    """A row per table, budget and method. `more` are further columns, as pandas' named aggregations."""
    columns = {
        "test RMSE": ("rmse", mean_and_deviation),
        "log density": ("log_density", partial(mean_and_deviation, digits=2)),
        "90 % covers": ("coverage", lambda coverage: f"{coverage.mean():.1%}"),
    }
    return results.groupby(["dataset", "labels", "method"], sort=False).agg(seeds=("seed", "size"), **columns, **more)


def notes(results: pd.DataFrame) -> list[str]:
    return [PARKINSONS_NOTE] if (results.dataset == "parkinsons").any() else []
