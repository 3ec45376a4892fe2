"""The default estimator as a method of `rivals.py`, with the ablations that can be computed from one fit."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from probdicom import DiCoMRegressor
from probdicom.consensus import SharedErrors
from probdicom.datasets import Split
from studies.ablation import predict_with_views, read_views, target_model
from studies.rivals.baselines import conformal_bound
from studies.rivals.timing import timed_fit
from studies.scoring import LEVEL, interval_scores, rmse, scores

ESTIMATOR = "probdicom"
SHIFTED = "shifted"
LABELLED_ONLY = "without unlabelled rows"
# Views that may stand in for each other, and so are also left out together.
_SIMILAR_VIEWS = (
    ("Gaussian process", "screened Gaussian process"),
    ("extra trees", "boosted trees"),
    ("networks", "linear model"),
)
_SHIFT_QUANTILE = 0.75  # `shifted` keeps the quarter of the rows that lie beyond it


def run_estimator(method: str, data: Split, seed: int, **settings: Any) -> dict[str, Any]:
    """Fit the estimator, and return its test scores, its times and the test RMSE of each ablation.

    `constant_width` is the width of a conformal interval that is the same for every row.
    """
    X, y = data.X_train, data.y_train
    labelled = ~np.isnan(y)
    if method == SHIFTED:
        X = np.r_[X[labelled], shifted(X[~labelled], seed)]
        y = y[: len(X)]  # a split's labelled rows come first
    model, times = timed_fit(X, y, random_state=seed, **settings)
    mean, std = model.predict(data.X_test, return_std=True)
    held_out, interval = model.held_out(None), model.predict_interval(data.X_test, LEVEL)
    return scores(data.y_test, mean, std, interval) | {
        **interval_scores(data.y_test, interval),
        **times,
        "held_out_rmse": model.held_out_rmse_,
        "constant_width": 2 * conformal_bound(held_out.observed - held_out.predicted),
        "ablations": ablations(model, data),
    }


def shifted(X: np.ndarray, seed: int) -> np.ndarray:
    """Simulate rows from another population that were also measured differently.

    It keeps the quarter of the rows that lie furthest along a random direction, then stretches and offsets each column.
    """
    random = np.random.default_rng(seed)
    n_columns = X.shape[1]
    deviations = X.std(0)
    scaled = X / np.where(deviations > 0, deviations, 1)
    position = scaled @ random.normal(size=n_columns)
    X = X[position >= np.quantile(position, _SHIFT_QUANTILE)]
    stretch = (X - X.mean(0)) * random.uniform(0, 1, n_columns)
    offset = deviations * random.normal(size=n_columns)
    return X + stretch + offset


def ablations(model: DiCoMRegressor, data: Split) -> dict[str, float]:
    """Return the test RMSE with equal weights, without the unlabelled rows, without some views and with each alone."""
    views = model.predict_views(data.X_test)
    fitted = target_model(model)
    means = {"equal weights": views.mean(1)}

    (refit,) = model._refits
    if refit is not None:
        (supervised,) = refit.run()
        # The full fit's novelty detector and imputer are kept, so that only what the views learned differs.
        latent = replace(supervised.latent, novelty=fitted.latent.novelty, imputer=fitted.latent.imputer)
        means[LABELLED_ONLY], _ = supervised.predictive(latent.predict(pd.DataFrame(data.X_test))).moments()

    as_read = fitted.latent.corrected(pd.DataFrame(data.X_test)).to_numpy()
    readings = read_views(fitted.latent.views, fitted.latent.schema.encoding, as_read)
    two_folds = fitted.residuals.fold % 2
    names = list(model.views_["view"])
    for left_out in [*zip(names), *_SIMILAR_VIEWS]:
        others = [position for position, name in enumerate(names) if name not in left_out]
        without = predict_with_views(fitted, others, readings, SharedErrors(), two_folds)
        means[f"without {' and '.join(left_out)}"] = without
    means |= {f"only {name}": view for name, view in zip(names, views.T, strict=True)}
    return {name: rmse(data.y_test, mean) for name, mean in means.items()}
