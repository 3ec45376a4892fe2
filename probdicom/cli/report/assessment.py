"""A model's held-out errors beside those of two baselines on the same folds."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import RidgeCV

from probdicom.blanks.shift import worth
from probdicom.cli.tables.reading import Parsed
from probdicom.consensus.label import Link
from probdicom.estimator.held_out import root_mean_square
from probdicom.estimator.model import Model

_OUTLYING_DEVIATIONS = 4
_SAMPLED_BLANKS = 2000


class AsBlanks(NamedTuple):
    how: str
    rmse: float
    mean_rmse: float


@dataclass
class Assessment:
    target: str
    level: float
    held_out: Any  # what the estimator's `held_out` returns
    link: Link
    side: np.ndarray  # of each label in it, like the next two: −1 or +1 if it is censored
    weight: np.ndarray
    inside: np.ndarray  # its interval
    held_out_by: str
    row_numbers: np.ndarray
    errors: dict[str, np.ndarray]  # of "model", "linear" and "mean", per label
    beats_mean: bool  # by more than chance would
    linear_wins: bool  # likewise
    too_narrow: bool  # the intervals miss more labels than chance would explain
    rows_in_sequence: bool  # neighbouring labels are alike, and were held out apart
    suspects: np.ndarray  # positions in `held_out`, the worst first
    cautions: np.ndarray  # for every row of the table; empty for the labelled ones
    blanks: int
    as_blanks: AsBlanks | None  # if the blanks differ from the labels in a way that held-out labels can show
    gain: tuple[float, ...] | None = None  # from the blanks, and the ends of its interval, if that was measured
    floor_was_inferred: bool = False
    helped: np.ndarray | None = None  # with several targets: the factors on the error of the blanks that others help

    def rmse(self, name: str) -> float:
        return float(root_mean_square(np.sqrt(self.weight) * self.errors[name]))

    def coverage(self, rows: np.ndarray | slice = slice(None)) -> float:
        return float(np.average(self.inside[rows], weights=self.weight[rows]))

    def width(self, rows: np.ndarray | slice = slice(None)) -> float:
        return float(np.average((self.held_out.upper - self.held_out.lower)[rows], weights=self.weight[rows]))


class Assessed(NamedTuple):
    """Of one target."""

    model: Any
    parsed: Parsed
    assessment: Assessment


def assess(model: Any, parsed: Parsed, row_numbers: np.ndarray, level: float, measure_gain: bool = True) -> Assessment:
    fit: Model = model._model
    held_out, linked, weight = model.held_out(level), fit.residuals, fit.residuals.counts
    observed, side = fit.in_units(linked).observed[:, 0], fit.written(linked.rows).side[:, 0]
    inside, root = (held_out.lower <= observed) & (observed <= held_out.upper), np.sqrt(weight)
    encoded = model.encode(parsed.inputs.iloc[held_out.rows])
    predictions = {"model": held_out.predicted, **_baselines(encoded, observed, weight, held_out.fold)}
    errors = {name: predicted - observed for name, predicted in predictions.items()}
    groups = linked.group  # copies of a row are one too
    # A few large labels decide the squared errors of a skewed target, and would make any gain look like chance.
    pairs = [(errors["model"], errors["mean"]), (linked.errors[:, 0], linked.observed[:, 0] - linked.observed.mean())]
    pairs = pairs[: 1 + fit.link(0).bends]
    suspects = find_suspects(linked.errors[:, 0], linked.std[:, 0])
    blanks = np.flatnonzero(np.isnan(parsed.labels))
    cautions = np.full(len(parsed.labels), "", dtype=object)
    if len(blanks):
        cautions[blanks] = model.cautions(parsed.inputs.iloc[blanks])
    return Assessment(
        target=parsed.recipe.target,
        level=level,
        held_out=held_out,
        link=fit.link(0),
        side=side,
        weight=weight,
        inside=inside,
        held_out_by=parsed.held_out_by,
        row_numbers=row_numbers,
        errors=errors,
        beats_mean=any(clearly_lower(root * own, root * other, groups) for own, other in pairs),
        linear_wins=clearly_lower(root * errors["linear"], root * errors["model"], groups),
        too_narrow=bool(
            stats.binom.cdf(round(inside @ weight * worth(weight) / len(weight)), round(worth(weight)), level) < 0.01
        ),
        rows_in_sequence=parsed.groups is None and _in_sequence(parsed.labels[np.isfinite(parsed.labels)]),
        suspects=suspects[side[suspects] == 0],
        cautions=cautions,
        as_blanks=_as_blanks(model, errors["mean"], parsed.inputs.iloc[blanks[:: 1 + len(blanks) // _SAMPLED_BLANKS]]),
        blanks=len(blanks),
        gain=(model.unlabelled_gain_, *model.unlabelled_gain_interval_) if measure_gain else None,
    )


def clearly_lower(errors: np.ndarray, others: np.ndarray, groups: np.ndarray) -> bool:
    """A one-sided t-test at 5 % on squared errors. A group counts once, as its rows err together."""
    gains = pd.Series(others**2 - errors**2).groupby(groups).mean()
    return bool(gains.mean() > stats.t.isf(0.05, len(gains) - 1) * gains.sem())


def find_suspects(errors: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Errors far beyond the others, each against its own row's spread."""
    sizes = np.abs(errors) / np.maximum(std, np.finfo(float).eps * np.abs(errors).max(initial=1e-100))
    deviation = np.quantile(sizes, 0.8) / stats.norm.ppf(0.9)  # wrong labels would inflate the usual estimate
    order = np.argsort(-sizes)
    return order[sizes[order] > _OUTLYING_DEVIATIONS * deviation]


def _as_blanks(model: Any, mean_errors: np.ndarray, blanks: pd.DataFrame) -> AsBlanks | None:
    fit: Model = model._model
    plain, like = fit.in_units(fit.residuals), fit.in_units(fit.calibration)
    masked = not fit.forward and (fit.calibration.predicted != fit.residuals.predicted).any()
    predicted, std = fit.moments(*fit(model._rows(blanks))) if len(blanks) else (plain.predicted, plain.std)
    if fit.forward:
        how, mean_errors = "Predicting later labels from earlier ones", np.empty(len(like.rows))
        for fold in np.unique(like.fold):
            earlier = ~np.isin(plain.rows, like.rows[like.fold >= fold])
            mean_errors[like.fold == fold] = plain.observed[earlier].mean() - like.observed[like.fold == fold, 0]
    elif masked:
        how = "Without the inputs that the blanks lack"
    elif (ease := like.ease(std).item()) < 1:
        rmse = ease * like.rmse.item()
        mean_rmse = float(np.hypot(rmse, root_mean_square(predicted[:, 0] - plain.observed.mean())))
        return AsBlanks("On the blanks, which are easier to predict than the held-out labels", rmse, mean_rmse)
    elif like.weight is not None and np.ptp(like.weight):
        how = "With each label weighed by how much it resembles the blanks"
    else:
        return None
    return AsBlanks(how, like.rmse.item(), float(root_mean_square(np.sqrt(like.counts) * mean_errors)))


def _baselines(
    encoded: np.ndarray, observed: np.ndarray, weight: np.ndarray, fold: np.ndarray
) -> dict[str, np.ndarray]:
    linear, mean = np.empty((2, len(observed)))
    for test in (fold == each for each in np.unique(fold)):
        mean[test] = linear[test] = np.average(observed[~test], weights=weight[~test])
        if (~test).sum() > 2:  # the penalty is chosen by leaving one out
            ridge = RidgeCV(np.logspace(-3, 4, 15)).fit(encoded[~test].astype(float), observed[~test], weight[~test])
            linear[test] = ridge.predict(encoded[test])
    return {"linear": linear, "mean": mean}


def _in_sequence(labels: np.ndarray) -> bool:
    centred = labels - labels.mean()
    return len(labels) >= 30 and bool(centred[1:] @ centred[:-1] > 0.6 * centred @ centred)
