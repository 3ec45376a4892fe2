"""The numbers that `fill` and `predict` add to a table."""

from typing import Any, NamedTuple

import numpy as np

from probdicom.cli import steps
from probdicom.cli.tables.reading import Parsed
from probdicom.estimator.censored import beyond_limits
from probdicom.estimator.companions import informed
from probdicom.estimator.model import Model


class Filled(NamedTuple):
    values: np.ndarray  # (rows, 3): the prediction and its bounds
    ratio: np.ndarray  # (rows,): the factor by which the other targets on a row lower its error


def predicted(model: Any, parsed: Parsed, level: float) -> list[Filled]:
    """For each target. The labels that the table has help to predict each other."""
    inputs, labels = parsed.inputs, parsed.targets
    for part in model._parts:
        part.residuals.check(level)
    forecasts = [(forecast, np.ones(len(inputs))) for forecast in model._forecasts(inputs)]
    if len(labels) > 1:
        known, names = np.column_stack([own.exact for own in labels]), list(map(repr, parsed.recipe.targets))
        forecasts = list(informed(model._targets, model._rows(inputs), known, [own for own, _ in forecasts], names))
    filled = [Filled(np.c_[own.moments()[0], own.interval(level)], ratio) for own, ratio in forecasts]
    for (values, _), (forecast, _), (limit, side) in zip(filled, forecasts, labels, strict=False):
        if len(rows := np.flatnonzero(side)):
            values[rows] = beyond_limits(forecast.take(rows), limit[rows], side[rows], level)
    return filled


def with_held_out(values: np.ndarray, fit: Model, level: float) -> np.ndarray:
    """A labelled row gets the prediction of views that did not see it: on the right side of any limit."""
    held_out, residuals = fit.held_out_at(level), fit.residuals
    values[held_out.rows] = np.hstack([held_out.predicted, held_out.lower, held_out.upper])
    side = fit.written(held_out.rows).side[:, 0]
    if len(rows := np.flatnonzero(side)):
        (forecast,) = fit.forecasts(residuals.predicted[rows], residuals.std[rows])
        values[held_out.rows[rows]] = beyond_limits(forecast, held_out.observed[rows, 0], side[rows], level)
    return values


def rounded(values: np.ndarray, fit: Model) -> list[np.ndarray]:
    """The three columns. Rounding must not take a value past a bound."""
    return list(steps.rounded(values, fit.in_units(fit.residuals).rmse.item()).clip(*fit.link(0).bounds).T)
