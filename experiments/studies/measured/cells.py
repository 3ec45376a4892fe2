"""One split of each of the three questions of `measured.py`."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probdicom import DiCoMRegressor
from studies.rivals.data import load_split
from studies.rivals.earlier import EARLIER, run_earlier
from studies.rivals.shapes import SOIL
from studies.scoring import LEVEL, interval_scores, scores

OURS = "probdicom"
CENSORED_SHARE, HIDDEN_SHARE = 0.3, 0.3
METHODS = {
    "skewed": (OURS, EARLIER),
    "censored": (OURS, "dropped", "half the limit", "none censored"),
    "targets": (OURS, "as inputs"),
}


def run(
    question: str, dataset: str, method: str, seed: int, labels: int, revision: str, nirsoil: Path, **settings: Any
) -> dict[str, Any]:
    """`settings` are the estimator's."""
    settings["random_state"] = seed
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if question == "targets":
            return _targets(DiCoMRegressor(verbose=False, **settings), pd.read_csv(nirsoil), method, seed)
        data = load_split(dataset, labels, seed)
        if method == EARLIER:
            return run_earlier(revision, data, threads=1, **settings)
        y, censored = data.y_train, None
        if question == "censored":
            limit = np.nanquantile(y, CENSORED_SHARE)
            written = {OURS: limit, "dropped": np.nan, "half the limit": limit / 2}.get(method)
            censored = -1 * (y < limit) if method == OURS else None
            y = y if written is None else np.where(y < limit, written, y)
        model = DiCoMRegressor(verbose=False, **settings).fit(data.X_train, y, censored=censored)
    mean, std = model.predict(data.X_test, return_std=True)
    return _scored(data.y_test, mean, std, model.predict_interval(data.X_test, LEVEL))


def _targets(model: DiCoMRegressor, table: pd.DataFrame, method: str, seed: int) -> dict[str, Any]:
    """Each target loses some of its labels, whatever the others have on those rows, and is scored on them."""
    X, truth = table.drop(columns=list(SOIL)), table[list(SOIL)]
    y = truth.mask(np.random.default_rng(seed).random(truth.shape) < HIDDEN_SHARE)
    if method == OURS:
        model.fit(X, y)
        answers = {"alone": _answers(model, X), OURS: _answers(model, X, y=y)}
    else:
        inputs = {name: X.join(y.drop(columns=name)) for name in SOIL}
        each = [_answers(model.fit(inputs[name], y[name]), inputs[name]) for name in SOIL]
        answers = {method: [np.stack(parts, 1) for parts in zip(*each, strict=True)]}
    found = []
    for target, name in enumerate(SOIL):
        hidden, others = (y[name].isna() & truth[name].notna()), y.drop(columns=name).notna().any(axis=1)
        for kind, rows in ("all", hidden.to_numpy()), ("with another target", (hidden & others).to_numpy()):
            for how, parts in answers.items():
                scored = _scored(truth[name].to_numpy()[rows], *(part[rows, target] for part in parts))
                found.append({"dataset": name, "rows": kind, "method": how} | scored)
    return {"found": found}


def _answers(model: DiCoMRegressor, X: pd.DataFrame, **known: Any) -> list[np.ndarray]:
    return [*model.predict(X, return_std=True, **known), model.predict_interval(X, LEVEL, **known)]


def _scored(y: np.ndarray, mean: np.ndarray, std: np.ndarray, interval: np.ndarray) -> dict[str, float]:
    return scores(y, mean, std, interval) | interval_scores(y, interval)
