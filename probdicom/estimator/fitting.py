"""A fit from start to end: the one path, and around it whatever makes its errors speak for the blanks."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from probdicom.blanks import shift
from probdicom.blanks.coordinates import Coordinates, Points
from probdicom.blanks.copies import with_copies_joined
from probdicom.blanks.familiar import Familiar
from probdicom.consensus.label import Link
from probdicom.estimator import inputs
from probdicom.estimator.distinct import Distinct
from probdicom.estimator.forward import validated_forward
from probdicom.estimator.held_out import Residuals
from probdicom.estimator.job import Job
from probdicom.estimator.measurements import Bounds, Measurements
from probdicom.estimator.model import Model
from probdicom.estimator.sketch import choose_link
from probdicom.minimums import MIN_LABELS, USUAL_LEVEL, needed_for
from probdicom.views.readings import Method, Trained
from probdicom.views.tabular.threads import one_thread_each

_MAX_BLANKS = 1500  # a sample of this size shows how they differ
_HARDLY = 0.02  # times as often as the labelled rows


class Fit(NamedTuple):
    model: Model
    trained: Trained
    without_blanks: Callable[[], Model] | None  # fits the labelled rows alone, on the same folds


@dataclass(frozen=True)
class Request:
    """What the user asked for, apart from the labels."""

    method: Method
    table: pd.DataFrame
    groups: ArrayLike | None
    time: ArrayLike | None
    bend: bool  # whether a link may
    device: torch.device
    verbose: bool

    def fit(self, measured: Measurements, bounds: list[Bounds], random: np.random.RandomState) -> Fit:
        """A row of `measured` has every target or none."""
        counted = measured.labelled & measured.counted
        times = inputs.check_times(self.time, self.groups, counted)
        groups = np.zeros(len(counted), np.int64)
        groups[counted] = (
            inputs.check_groups(self.groups, counted) if times is None else inputs.check_stretches(times[counted])
        )
        related = self.groups is not None or times is not None
        distinct = Distinct.of(self.table, measured, groups if related else None)
        table, measured = self.table.iloc[distinct.rows], distinct.measured
        labelled, blanks = np.flatnonzero(measured.labelled), np.flatnonzero(~measured.labelled)
        groups = pd.factorize(groups[distinct.rows][labelled])[0]

        blanks = np.sort(np.random.default_rng(0).permutation(blanks)[:_MAX_BLANKS])
        table, left_out = _without_inputs_of_labels_alone(table, labelled, blanks)
        sample = table.iloc[np.r_[labelled, blanks]]
        coordinates = Coordinates.of(sample, len(labelled))
        both = coordinates(sample)
        known, others = both.take(slice(len(labelled))), both.take(slice(len(labelled), None))
        links, targets = self._linked(known, measured, bounds)
        groups = with_copies_joined(groups, sample, both, measured.y[labelled])
        job = Job(self.method, table, measured, links, targets, groups, random, self.device, self.verbose)

        alone = partial(_without_blanks, job.without_blanks(), labelled, distinct) if len(blanks) else None
        model, trained = job.run()
        model = replace(model, familiar=Familiar.of(coordinates, known, targets[labelled], others), left_out=left_out)
        if len(blanks):
            model = _for_blanks(model, job, blanks, known, others, None if times is None else times[distinct.rows])
        return Fit(distinct.restored(model), trained, alone)

    def _linked(
        self, known: Points, measured: Measurements, bounds: list[Bounds]
    ) -> tuple[tuple[Link, ...], np.ndarray]:
        links, targets, own = [], measured.y.copy(), measured.take(measured.labelled)
        for target, (y, side) in enumerate(zip(own.y.T, own.side.T, strict=True)):
            with one_thread_each():
                link, z = choose_link(known, y, side, own.weight, bounds[target], self.bend)
            inputs.warn_of_wild_label(y, z, own.weight)
            links.append(link)
            targets[measured.labelled, target] = z
        return tuple(links), targets


def _without_blanks(job: Job, labelled: np.ndarray, distinct: Distinct) -> Model:
    model = job.run_again()
    return distinct.restored(replace(model, residuals=replace(model.residuals, rows=labelled[model.residuals.rows])))


def _for_blanks(
    model: Model, job: Job, blanks: np.ndarray, known: Points, others: Points, times: np.ndarray | None
) -> Model:
    """With held-out errors that speak for the `blanks`. `others` are their points, and `known` the labels'."""
    labelled, familiar = np.flatnonzero(job.labelled), model.familiar
    assert familiar is not None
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
    return replace(model, as_blanks=_as_incomplete(calibration, model, job.table, departures.lacking))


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
