"""The default estimator in `rivals.py`, with the ablations that one fit yields."""

from dataclasses import replace
from typing import Any

import numpy as np

from probdicom.consensus.priors import SharedErrors
from probdicom.datasets import Split
from probdicom.estimator.joining import Consensus
from studies.rivals.timing import timed_fit
from studies.rivals.tools import conformal_bound
from studies.scoring import LEVEL, rmse, scores

ESTIMATOR = "probdicom"
SHIFTED = "shifted"
LABELLED_ONLY = "without unlabelled rows"


def run_estimator(method: str, data: Split, seed: int, **settings: Any) -> dict[str, Any]:
    X, y = data.X_train, data.y_train
    labelled = ~np.isnan(y)
    if method == SHIFTED:
        X = np.r_[X[labelled], shifted(X[~labelled], seed)]
        y = y[: len(X)]
    model, times = timed_fit(X, y, random_state=seed, **settings)
    mean, std = model.predict(data.X_test, return_std=True)
    held_out = model.held_out(None)
    return scores(data.y_test, mean, std, model.predict_interval(data.X_test, LEVEL)) | {
        **times,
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
    """Test RMSE without the unlabelled rows, under equal weights, without each view and with each alone."""
    views, fit = model.predict_views(data.X_test), model._model
    (loc,), (scale,) = fit.views.units
    y, test = (fit.residuals.observed[:, 0] - loc) / scale, fit.views(model._rows(data.X_test))
    means = {"equal weights": views.mean(1)}
    if without_blanks := model._without_blanks[0]:
        alone = replace(without_blanks(), familiar=fit.familiar)
        means[LABELLED_ONLY] = alone.moments(*alone(model._rows(data.X_test)))[0, :, 0]
    for index, name in enumerate(model.views_["view"]):
        known, new = (
            part._replace(views=np.delete(part.views, index, -1)).of_target(0) for part in (fit.held_out, test)
        )
        label, _ = Consensus.fit(SharedErrors(), known, y, fit.residuals.fold % 2)
        means[f"without {name}"], means[f"only {name}"] = fit.mean_of(label(new)), views[:, index]
    return {name: rmse(data.y_test, mean) for name, mean in means.items()}
