"""How the studies on tables score a method, and sum its scores up over seeds."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm
from sklearn.metrics import root_mean_squared_error as rmse
from torch.distributions import Distribution

from probdicom.training.scope import seeded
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


def interval_scores(y: np.ndarray, interval: np.ndarray) -> dict[str, float]:
    """Gneiting and Raftery's interval score, the share of misses on each side, and that of negative lower bounds."""
    lower, upper = interval.T
    missed = (lower - y).clip(0) + (y - upper).clip(0)
    parts = {"interval_score": upper - lower + 2 / (1 - LEVEL) * missed, "below": y < lower, "above": y > upper}
    return {name: float(values.mean()) for name, values in (parts | {"negative": lower < 0}).items()}


def own_scores(y: np.ndarray, label: Distribution) -> dict[str, float]:
    """Of any distribution over (rows,). CRPS is twice the pinball loss, averaged over 500 evenly spread quantiles."""
    truth, tail = torch.from_numpy(y), (1 - LEVEL) / 2
    levels = torch.cat([truth.new_tensor([tail, 1 - tail]), (torch.arange(500) + 0.5) / 500])[:, None]
    try:
        quantiles = label.icdf(levels)
    except NotImplementedError:
        with seeded(0):
            quantiles = label.sample(torch.Size([4000])).quantile(levels[:, 0], dim=0)
    misses = truth - quantiles[2:]
    return {
        "log_density": label.log_prob(truth).mean().item(),
        "crps": 2 * torch.maximum(levels[2:] * misses, (levels[2:] - 1) * misses).mean().item(),
        "coverage": ((quantiles[0] <= truth) & (truth <= quantiles[1])).double().mean().item(),
    }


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
