"""From `DiCoMRegressor`'s settings to its method. A setting that the method would ignore is an error."""

import math
from dataclasses import fields
from inspect import signature
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from probdicom.consensus import Prior
from probdicom.consensus.contract import check_potentials
from probdicom.consensus.priors import SharedErrors
from probdicom.views.neural.architectures import parse_architecture
from probdicom.views.neural.method import PaperMethod
from probdicom.views.neural.search import Search
from probdicom.views.readings import Method
from probdicom.views.tabular.method import DefaultMethod

_SHARED = ("method", "views", "prior", "column_groups", "bounds", "random_state", "device", "verbose")


def changed_settings(model: Any) -> dict[str, Any]:
    defaults = {name: parameter.default for name, parameter in signature(type(model)).parameters.items()}
    return {
        name: value
        for name, value in model.get_params(deep=False).items()
        if (value is not None if defaults[name] is None else not np.array_equal(value, defaults[name]))
    }


def method_of(model: Any) -> Method:
    """The only place that tells the methods apart."""
    if not isinstance(model.prior, Prior | None):
        raise ValueError(f"prior must be an instance of probdicom.consensus.Prior; got {model.prior!r}.")
    check_potentials(model.prior or Prior())
    changed = [name for name in changed_settings(model) if name not in _SHARED]
    return (_default_method if model.method == "auto" else _paper_method)(model, changed)


def may_bend(model: Any, bounds: list[tuple[float, float]]) -> bool:
    """The paper's methods and a user's prior describe the label as it stands, unless the user gives it bounds."""
    bounded = model.bounds is not None and bool(np.isfinite(bounds).any())
    return bounded or (model.method == "auto" and model.prior is None)


def _default_method(model: Any, changed: list[str]) -> DefaultMethod:
    if ignored := [name for name in changed if name != "effort"]:
        raise ValueError(f"{ignored[0]} is a setting of the paper's methods. Name one, as in method='dicom-n-2'.")
    if not (isinstance(model.effort, Real) and 0 < float(model.effort) < math.inf):
        raise ValueError(f"effort must be a finite number above 0; got {model.effort!r}.")
    views = () if model.views is None else model.views
    needs = "fit", "predict", "get_params"
    if not (isinstance(views, list | tuple) and all(hasattr(view, name) for view in views for name in needs)):
        raise ValueError(
            "With method='auto', views must be a list of scikit-learn regressors. "
            "For M PyTorch modules, name a method: 'dicom-n-M' or 'bayes-n-M'."
        )
    return DefaultMethod(model.prior or SharedErrors(), views, float(model.effort), model.verbose, model.column_groups)


def _paper_method(model: Any, changed: list[str]) -> PaperMethod:
    architecture = parse_architecture(model.method, model.views, model.augment)
    if "effort" in changed:
        raise ValueError(f"effort is a setting of method='auto'. For {model.method!r}, set max_epochs.")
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
        if value and not (architecture.bayesian and architecture.n_views > 1):
            raise ValueError(f"{name} needs two or more Bayesian views, as in method='bayes-n-2'.")
    if model.train_with_prior and model.prior is None:
        raise ValueError("train_with_prior needs a prior, such as prior=Heteroscedastic().")
    shared = {field.name: getattr(model, field.name) for field in fields(Search) if hasattr(model, field.name)}
    shared["prior"] = model.prior or Prior()
    search = Search(architecture, **shared)
    return PaperMethod(search, model.kappa_div, model.kappa_csc, model.validation_fraction, model.column_groups)
