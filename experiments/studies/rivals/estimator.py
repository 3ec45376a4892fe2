"""The default estimator in `rivals.py`, with the ablations that one fit yields."""

import time
from typing import Any

import numpy as np

from probdicom import DiCoMRegressor
from probdicom.datasets import Split
from probdicom.estimator.ensemble import Ensemble
from probdicom.estimator.held_out import root_mean_square
from probdicom.estimator.weighting import effective_scales, join
from probdicom.views.tabular.catalogue import BUILT_IN
from studies.rivals.tools import conformal_bound
from studies.scoring import LEVEL, rmse, scores

ESTIMATOR = "probdicom"
SHIFTED = "shifted"
LABELLED_ONLY = "without unlabelled rows"


class _Recording(DiCoMRegressor):
    """Keeps the ensemble of the labelled rows alone, which is what a fit without the other rows would give."""

    def _describe(self, chosen: Ensemble, alone: Ensemble) -> None:
        super()._describe(chosen, alone)
        self.alone = alone


def run_estimator(method: str, data: Split, seed: int, device: str, effort: float) -> dict[str, Any]:
    X, y = data.X_train, data.y_train
    labelled = ~np.isnan(y)
    if method == SHIFTED:
        X = np.r_[X[labelled], shifted(X[~labelled], seed)]
        y = y[: len(X)]
    start = time.perf_counter()
    model = _Recording(effort=effort, random_state=seed, device=device, verbose=False).fit(X, y)
    seconds = time.perf_counter() - start
    mean, std = model.predict(data.X_test, return_std=True)
    result = scores(data.y_test, mean, std, model.predict_interval(data.X_test, LEVEL))
    held_out = model.held_out(None)
    return result | {
        "seconds": seconds,
        "held_out_rmse": model.held_out_rmse_,
        "constant_width": 2 * conformal_bound(held_out.observed - held_out.predicted),
        "ablations": ablations(model, data),
    }


def shifted(X: np.ndarray, seed: int) -> np.ndarray:
    """Another population, measured otherwise: the far quarter along a random direction, then offset and stretched."""
    random = np.random.default_rng(seed)
    deviations = X.std(0)
    position = X / np.where(deviations > 0, deviations, 1) @ random.normal(size=X.shape[1])
    X = X[position >= np.quantile(position, 0.75)]
    return X + (X - X.mean(0)) * random.uniform(0, 1, X.shape[1]) + deviations * random.normal(size=X.shape[1])


def ablations(model: Any, data: Split) -> dict[str, float]:
    """Test RMSE without the unlabelled rows, under simpler weights, without each view and with each alone."""
    (committee,), table = model._model.committees, model._rows(data.X_test)
    views, alone = _readings(model._model, table), _readings(model.alone, table)
    errors = committee.held_out_views - model.held_out(None).observed[:, None]
    means = {
        LABELLED_ONLY: join(alone, model.alone.committees[0].scales),
        "equal weights": views.mean(1),
        "weights that ignore correlation": join(views, root_mean_square(errors)),
    }
    for index, name in enumerate(BUILT_IN):
        others = np.arange(len(BUILT_IN)) != index
        means[f"without {name}"] = join(views[:, others], effective_scales(errors[:, others] / committee.scale))
        means[f"only {name}"] = views[:, index]
        means[f"only {name}, {LABELLED_ONLY}"] = alone[:, index]
    return {name: rmse(data.y_test, mean) for name, mean in means.items()}


def _readings(ensemble: Ensemble, table: Any) -> np.ndarray:
    (committee,), features = ensemble.committees, ensemble.features(table)
    return committee.loc + committee.scale * np.column_stack([view(features).loc for view in committee.views])
