"""Checks of `DiCoMRegressor`'s settings. One that the method would ignore is an error."""

import math
from inspect import signature
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from probdicom.consensus import Prior
from probdicom.views.neural.methods import parse_method

_SHARED = ("method", "views", "random_state", "device", "verbose")


def changed_settings(model: Any) -> dict[str, Any]:
    defaults = {name: parameter.default for name, parameter in signature(type(model)).parameters.items()}
    return {
        name: value
        for name, value in model.get_params(deep=False).items()
        if (value is not None if defaults[name] is None else not np.array_equal(value, defaults[name]))
    }


def check_settings(model: Any) -> None:
    changed = [name for name in changed_settings(model) if name not in _SHARED]
    if model.method == "auto":
        if ignored := [name for name in changed if name != "effort"]:
            raise ValueError(f"{ignored[0]} is a setting of the paper's methods. Name one, as in method='dicom-n-2'.")
        _check_auto(model)
    else:
        _check_paper(model)
        if "effort" in changed:
            raise ValueError(f"effort is a setting of method='auto'. For {model.method!r}, set max_epochs.")


def _check_auto(model: Any) -> None:
    if not (isinstance(model.effort, Real) and 0 < float(model.effort) < math.inf):
        raise ValueError(f"effort must be a finite number above 0; got {model.effort!r}.")
    views = () if model.views is None else model.views
    needs = "fit", "predict", "get_params"
    if not (isinstance(views, list | tuple) and all(hasattr(view, name) for view in views for name in needs)):
        raise ValueError(
            "With method='auto', views must be a list of scikit-learn regressors. "
            "For M PyTorch modules, name a method: 'dicom-n-M' or 'bayes-n-M'."
        )


def _check_paper(model: Any) -> None:
    method = parse_method(model.method, model.views, model.augment)
    for name in "batch_size", "max_epochs", "patience":
        check_scalar(getattr(model, name), name, Integral, min_val=1)
    for name, limit in ("learning_rate", math.inf), ("kl_weight", math.inf), ("validation_fraction", 1):
        value = getattr(model, name)
        if not (isinstance(value, Real) and 0 < float(value) < limit):
            raise ValueError(f"{name} must be a number above 0 and below {limit}; got {value!r}.")
    for name in "parameter_diversity", "feature_diversity":
        value = getattr(model, name)
        if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise ValueError(f"{name} must be a finite number of at least 0; got {value!r}.")
        if value and not (method.bayesian and method.n_views > 1):
            raise ValueError(f"{name} needs two or more Bayesian views, as in method='bayes-n-2'.")
    if not isinstance(model.prior, Prior | None):
        raise ValueError(f"prior must be an instance of probdicom.consensus.Prior; got {model.prior!r}.")
