"""One run of the loop: fit, choose rows, reveal their labels, and fit again."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from probdicom import DiCoMRegressor
from probdicom.estimator.suggestion import POOL
from studies.rivals.data import load
from studies.scoring import LEVEL, rmse

RANDOM, SUGGEST, LCMD = "random", "suggest", "lcmd"
_TEST_ROWS, _TABLE_ROWS, _CHECKED_BLANKS = 3000, 10_000, 2000


def run(
    dataset: str, method: str, seed: int, start: int, count: int, rounds: int, effort: float, device: str
) -> dict[str, Any]:
    """The test rows are no part of the table, so no method gains by taking the hard rows out of its own score."""
    X, y = load(dataset)
    test, table = np.split(np.random.default_rng(seed).permutation(len(y)), [min(_TEST_ROWS, len(y) // 3)])
    X_test, y_test, X, y = X[test], y[test], X[table[:_TABLE_ROWS]], y[table[:_TABLE_ROWS]]
    if start + count >= len(y):
        raise ValueError(f"{dataset} has {len(y)} rows to label, which is too few for {start + count} labels.")
    known = np.where(np.arange(len(y)) < start + count * (method == RANDOM), y, np.nan)
    model = DiCoMRegressor(effort=effort, random_state=seed, device=device, verbose=False)
    seconds = {}
    choose: dict[str, Any] = {SUGGEST: DiCoMRegressor.suggest, LCMD: _by_lcmd}

    def timed(name: str, action: Callable[..., Any], *arguments: Any) -> Any:
        began = time.process_time()
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            result = action(*arguments)
        seconds[f"{name}_seconds"] = time.process_time() - began
        return result

    for batch in np.array_split(np.arange(count), rounds) if method != RANDOM else ():
        if np.isfinite(known).any():
            timed("fit", model.fit, X, known)
        picks = timed("choice", choose[method], model, X, len(batch))
        known[picks] = y[picks]
    timed("last_fit", model.fit, X, known)

    blanks = np.flatnonzero(np.isnan(known))[:_CHECKED_BLANKS]
    (mean, std), like = model.predict(X[blanks], return_std=True), model._model.in_units(model._model.calibration)
    lower, upper = model.predict_interval(X[blanks], LEVEL).T
    weighted = like.rmse.item()
    whole = timed("estimate", model.estimate, X, known, None, LEVEL).iloc[0]
    return seconds | {
        "rmse": rmse(y_test, model.predict(X_test)),
        "blanks_rmse": rmse(y[blanks], mean),
        "coverage": float(np.mean((lower <= y[blanks]) & (y[blanks] <= upper))),
        "held_out_rmse": model.held_out_rmse_,
        "weighted_rmse": weighted,
        "stated_rmse": weighted * like.ease(std[:, None]).item(),  # as in the command's verdict
        "true_mean": y.mean(),
        **whole[["lower", "upper", "note"]].add_prefix("mean_"),
    }


def lcmd(covariance: np.ndarray, known: int, count: int) -> list[int]:
    """Largest cluster, maximum distance (Holzmüller et al., 2023), with the first `known` rows as centres.

    Each pick is the furthest row of the cluster whose squared distances add up to most, and becomes a centre.
    """
    lengths = covariance.diagonal()
    squares = (lengths[:, None] + lengths - 2 * covariance).clip(0)
    centre, square = squares[:, :known].argmin(1), squares[:, :known].min(1)
    picks: list[int] = []
    for _ in range(count):
        free = ~np.isin(np.arange(len(square)), [*range(known), *picks])
        largest = centre == np.bincount(centre, square).argmax()
        picks.append(pick := int(np.where(free, square * largest, -1).argmax()))
        centre[squares[pick] < square], square = pick, np.minimum(square, squares[pick])
    return picks


def _by_lcmd(model: DiCoMRegressor, X: np.ndarray, count: int) -> np.ndarray:
    """From a pool as large as `suggest`'s, in the kernel of the first Gaussian process."""
    fit: Any = model._model
    blanks = np.random.default_rng(len(fit.labelled)).permutation(np.delete(np.arange(len(X)), fit.labelled))
    rows = np.r_[fit.labelled, blanks[: max(POOL, count)]]
    view = fit.views.views[0][0]
    covariance, _ = view.views[0].prior(view.lenses[0](fit.views.features(model._rows(X[rows]))))
    return rows[lcmd(covariance, len(fit.labelled), count)]
