"""A fit from start to end: the one path, and around it whatever makes its errors speak for the blanks."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from probdicom.blanks import shift
from probdicom.blanks.coordinates import Coordinates
from probdicom.blanks.copies import with_copies_joined
from probdicom.blanks.familiar import Familiar
from probdicom.estimator.forward import validated_forward
from probdicom.estimator.held_out import Residuals
from probdicom.estimator.job import Job
from probdicom.estimator.model import Model
from probdicom.minimums import MIN_LABELS, USUAL_LEVEL, needed_for
from probdicom.views.readings import Trained

_MAX_BLANKS = 1500  # a sample of this size shows how they differ
_HARDLY = 0.02  # times as often as the labelled rows


def fit(job: Job, times: np.ndarray | None) -> tuple[Model, Trained, Job]:
    """Also the job of the labelled rows alone, on the same folds."""
    labelled, blanks = np.flatnonzero(job.labelled), np.flatnonzero(~job.labelled)
    blanks = np.sort(np.random.default_rng(0).permutation(blanks)[:_MAX_BLANKS])
    table, left_out = _without_inputs_of_labels_alone(job.table, labelled, blanks)
    sample = table.iloc[np.r_[labelled, blanks]]
    coordinates = Coordinates.of(sample, len(labelled))
    both = coordinates(sample)
    known, others, y = both.take(slice(len(labelled))), both.take(slice(len(labelled), None)), job.targets[labelled]
    job = replace(job, table=table, groups=with_copies_joined(job.groups, sample, both, y))

    alone = job.without_blanks()
    model, trained = job.run()
    familiar = Familiar.of(coordinates, known, y, others)
    model = replace(model, familiar=familiar, left_out=left_out)
    if not len(blanks):
        return model, trained, alone

    unknown = job.table.iloc[blanks]
    if times is not None and (times[blanks] > np.nanmax(times[labelled])).mean() > 0.5:
        model = validated_forward(model, familiar, job, times)
    departures, calibration = model.departures(unknown), model.calibration
    ratio = np.ones(len(labelled))
    if not model.forward:
        # Rows that are unlike every label, or lack inputs, cannot be stood in for. Their intervals widen instead.
        ratio = shift.density_ratio(known, others.take(~departures.unlike & ~departures.lacking.any(1)))
        calibration = replace(calibration, weight=shift.steadied(ratio[labelled.searchsorted(calibration.rows)]))
    _warn_of_shift(float(departures.unlike.mean()), ratio, len(blanks))
    return replace(model, as_blanks=_as_incomplete(calibration, model, job.table, departures.lacking)), trained, alone


def _without_inputs_of_labels_alone(
    table: pd.DataFrame, labelled: np.ndarray, blanks: np.ndarray
) -> tuple[pd.DataFrame, tuple[int, ...]]:
    """An input that came with the label, and that the blanks lack, would flatter the error and help no prediction."""
    there = table.iloc[blanks].notna().to_numpy()
    there = there[there.any(1)]  # an empty row says nothing of any one column
    absent = there.sum(0) < _HARDLY * len(there) * table.iloc[labelled].notna().mean().to_numpy()
    if len(there) < MIN_LABELS or not absent.any():
        return table, ()
    table = table.copy(deep=False)
    for index in np.flatnonzero(absent):
        table.isetitem(index, np.full(len(table), np.nan))
    names = list(map(repr, table.columns[absent]))
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    warnings.warn(f"Left out, as the labelled rows have it and the blanks do not: column {listed}.", stacklevel=4)
    return table, tuple(np.flatnonzero(absent).tolist())


def _as_incomplete(residuals: Residuals, model: Model, table: pd.DataFrame, lacking: np.ndarray) -> Residuals:
    """The held-out errors, had each labelled row lacked the inputs that some blank lacks."""
    evenly = lacking.sum(1).argsort()[
        ((np.arange(len(residuals.rows)) + 0.5) * len(lacking) / len(residuals.rows)).astype(int)
    ]
    patterns = lacking[np.random.default_rng(0).permutation(evenly)]
    changed = np.flatnonzero(patterns.any(1))
    if not len(changed):
        return residuals
    rows = table.iloc[residuals.rows[changed]]
    (mean, std), (masked_mean, masked_std) = model(rows), model(rows.mask(patterns[changed]))
    predicted, deviation = residuals.predicted.copy(), residuals.std.copy()
    predicted[changed] += masked_mean - mean
    deviation[changed] = np.hypot(deviation[changed], masked_std * np.sqrt((1 - (std / masked_std) ** 2).clip(0)))
    return replace(residuals, predicted=predicted, std=deviation)


def _warn_of_shift(unlike: float, ratio: np.ndarray, blanks: int) -> None:
    if unlike > 0.5 and blanks >= MIN_LABELS:
        reason = f"{unlike:.0%} of the blanks are unlike any labelled row"
    elif np.ptp(ratio) and shift.worth(ratio) < needed_for(USUAL_LEVEL):
        reason = f"the {len(ratio)} labels count as only {shift.worth(ratio):.0f} there"
    else:
        return
    warnings.warn(f"Too few labels resemble the blanks for their intervals to be a promise: {reason}.", stacklevel=4)
