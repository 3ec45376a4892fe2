"""One table, one number of labels and one split."""

from pathlib import Path

import numpy as np
import pandas as pd

from probdicom import DiCoMRegressor
from probdicom.datasets import Split
from probdicom.estimator.joining import Consensus
from probdicom.views.tabular.catalogue import BUILT_IN
from studies.rivals.data import load_split
from studies.rivals.shapes import SOIL, load
from studies.scoring import LEVEL, rmse
from studies.unlabelled import rivals
from studies.unlabelled.tables import MADE

_TEST_ROWS, _LACKING_ROWS = 1000, 300


def run(dataset: str, labels: int, seed: int, nirsoil: Path, rows: int, effort: float, device: str) -> dict[str, float]:
    """Errors are in units of the test labels' deviation."""
    data, split = _split(dataset, labels, seed, nirsoil, rows)
    X, y, new, truth, known = data.X_train, data.y_train, data.X_test, data.y_test, np.isfinite(data.y_train)
    groups = None if split is None else {"first": range(split), "second": range(split, X.shape[1])}

    def fit(X: np.ndarray, y: np.ndarray, groups: dict[str, range] | None) -> DiCoMRegressor:
        return DiCoMRegressor(column_groups=groups, effort=effort, random_state=seed, device=device, verbose=False).fit(
            X, y
        )

    model, alone = fit(X, y, groups), fit(X[known], y[known], groups)
    bounds, names = model.predict_interval(new, LEVEL), pd.Series(model.views_["view"])
    found = {"all rows": model.predict(new), "labels alone": alone.predict(new), "general views": _general(model, new)}
    if dataset == "instruments":
        found["groups not named"] = fit(X, y, None).predict(new)
    if names.str.endswith(": network").any():
        found["group networks"] = model.predict_views(new)[:, names.str.endswith(": network")].mean(1)
    found |= rivals.predictions(X, y, new, split)
    result = {name: rmse(truth, own) / truth.std() for name, own in found.items()} | _coverage(bounds, truth)
    if split is not None:
        lacking, truth = new[:_LACKING_ROWS].copy(), truth[:_LACKING_ROWS]
        lacking[::2, :split] = lacking[1::2, split:] = np.nan
        bounds = model.predict_interval(lacking, LEVEL)
        scores = {"error": rmse(truth, model.predict(lacking)) / truth.std()} | _coverage(bounds, truth)
        result |= {f"{name}, lacking": value for name, value in scores.items()}
    return result


def _split(dataset: str, labels: int, seed: int, nirsoil: Path, rows: int) -> tuple[Split, int | None]:
    """Also where the second instrument's columns begin, if there is one."""
    random = np.random.default_rng(seed)
    if dataset in MADE:
        blocks, y = MADE[dataset](random, rows + _TEST_ROWS)
        X, known = np.hstack(blocks), np.where(np.arange(rows) < labels, y[:rows], np.nan)
        return Split(X[:rows], known, X[rows:], y[rows:]), blocks[0].shape[1] if len(blocks) > 1 else None
    if dataset not in SOIL:
        return load_split(dataset, labels, seed), None
    table, y = load(dataset, seed, nirsoil)  # it is small, so the rows to predict are also its blanks
    known, test = np.split(random.permutation(np.flatnonzero(np.isfinite(y))), [labels])
    X = table.to_numpy()
    return Split(X, np.where(np.isin(np.arange(len(y)), known), y, np.nan), X[test], y[test]), None


def _general(model: DiCoMRegressor, new: np.ndarray) -> np.ndarray:
    """The consensus of only those views that every table gets."""
    fitted = model._model
    assert fitted.held_out is not None
    (loc,), (scale,) = fitted.views.units
    held_out, readings = (
        own._replace(views=own.views[..., : len(BUILT_IN)]).of_target(0)
        for own in (fitted.held_out, fitted.views(pd.DataFrame(new)))
    )
    y = (fitted.residuals.observed[:, 0] - loc) / scale
    consensus, _ = Consensus.fit(fitted.consensus[0].fitted.prior, held_out, y, fitted.residuals.fold)
    return fitted.mean_of(consensus(readings))


def _coverage(bounds: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    inside = (bounds[:, 0] <= truth) & (truth <= bounds[:, 1])
    return {"coverage": inside.mean(), "width": np.ptp(bounds, axis=1).mean() / truth.std()}
