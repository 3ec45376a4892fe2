"""The fitted model of one target.

table → Schema → views → readings → Consensus → latent mean and std → Calibration, Likelihood → Predictive
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from probdicom.labels.likelihood import Likelihood
from probdicom.labels.observations import Observations
from probdicom.minimums import needed_for
from probdicom.model.calibration import Calibration
from probdicom.model.distances import hash_rows
from probdicom.model.latent import Latent, LatentModel
from probdicom.model.matching import SiblingRule
from probdicom.model.predictive import ByRow, Distribution, Predictive
from probdicom.model.residuals import Residuals
from probdicom.views.protocol import Readings

_SAME_INPUT_TOLERANCE = 1e-4  # in standard deviations; the held-out inputs are kept in single precision
_CLEAR_EXCESS = 2  # times the number of labels that an unlabelled row would match by chance
_CHUNK_CELLS = 2**19  # are encoded at once


class HeldOut(NamedTuple):
    """Predictions of labels by views that had not seen them, in the label's units, with an entry for each label."""

    rows: np.ndarray  # positions in the `X` that was fitted
    fold: np.ndarray
    observed: np.ndarray  # for a censored label, its limit
    predicted: np.ndarray
    std: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class TargetModel:
    """Its methods take a table that `latent.schema.clean` has returned."""

    latent: LatentModel
    calibration: Calibration
    labelled: np.ndarray  # the positions of all labelled rows in the fitted table, ascending
    labels: Observations  # of those rows, as the user gave them
    residuals: Residuals  # of the labelled rows that were held out: all of them, except in the paper's methods
    held_out_readings: Readings  # of those rows
    matched_folds: str = ""  # how the labels were held out, if the fit found that they come in clumps
    for_siblings: tuple["SiblingModel", ...] = ()  # a model for new rows of those clumps, or else for copies of labels

    @property
    def likelihood(self) -> Likelihood:
        return self.latent.likelihood

    def predict(self, table: pd.DataFrame, verbose: bool = False) -> Distribution:
        """The distribution of a new label for each row."""
        parts = self.split(table)
        each = [part.model.predictive(part.model.latent.predict(part.table, verbose)) for part in parts]
        return each[0] if len(parts) == 1 else ByRow(parts[0].rows, *each)

    def view_predictions(self, table: pd.DataFrame, names: Sequence[str], verbose: bool = False) -> np.ndarray:
        """The prediction of each view in `names`, or NaN where a row's model has no such view. Shape: (rows, names)."""
        predictions = np.empty((len(table), len(names)))
        for model, rows, part in self.split(table):
            predictions[rows] = model.latent.views.in_order(names, model.latent.view_predictions(part, verbose), np.nan)
        return predictions

    def noise_scales(
        self, table: pd.DataFrame, names: Sequence[str], verbose: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The σ_m of each view in `names`, and σ_y, in the label's units. Shapes: (rows, names) and (rows,)."""
        view_scales, y_scale = np.empty((len(table), len(names))), np.empty(len(table))
        for model, rows, part in self.split(table):
            scales = model.latent.noise_scales(part, verbose)
            view_scales[rows], y_scale[rows] = model.latent.views.in_order(names, scales[:, :-1], np.inf), scales[:, -1]
        return view_scales, y_scale

    def split(self, table: pd.DataFrame) -> list["Part"]:
        """The rows of `table` by the model that predicts them: that for siblings of labelled rows, or this one."""
        everywhere = np.full(len(table), True)
        for siblings in self.for_siblings:
            has_sibling = siblings.predicts(table)
            if has_sibling.all():
                return [Part(siblings.model, everywhere, table)]
            if has_sibling.any():
                masks = (siblings.model, has_sibling), (self, ~has_sibling)
                return [Part(model, rows, table.iloc[rows]) for model, rows in masks]
        return [Part(self, everywhere, table)]

    def predictive(self, latent: Latent) -> Predictive:
        return self.calibration.predictive(latent, self.likelihood)

    def predict_labelled(self, table: pd.DataFrame, rows: np.ndarray) -> Predictive:
        """The distributions for labelled `rows` of the fitted `table`: the held-out ones, where there are such."""
        return self.predictive(held_out_or_fitted(self.latent, self.residuals, table, rows))

    def labels_at(self, rows: np.ndarray) -> Observations:
        """What the user gave for some labelled `rows` of the fitted table."""
        return self.labels.take(self.labelled.searchsorted(rows))

    def in_label_units(self, residuals: Residuals) -> Residuals:
        """`residuals` with labels and their predicted means and deviations, in place of latent values."""
        labels = self.labels_at(residuals.rows)
        observed = np.where(self.likelihood.is_exact(labels), labels.y, self.likelihood.label_at(residuals.observed))
        mean, std = self.predictive(Latent.held_out(residuals)).moments()
        return replace(residuals, observed=observed, predicted=mean, std=std)

    def held_out(self, level: float | None) -> HeldOut:
        """The held-out predictions, with intervals unless `level` is None.

        A label's interval is calibrated on the other folds if those are enough, so that its coverage is a real test.
        """
        residuals, in_units = self.residuals, self.in_label_units(self.residuals)
        labels, bounds = self.labels_at(residuals.rows), np.full((len(residuals.rows), 2), np.nan)
        for held in (residuals.fold == fold for fold in np.unique(residuals.fold) if level is not None):
            assert level is not None
            others = ~held if (~held).sum() >= needed_for(level) else np.full(len(held), True)
            calibration = self.calibration.refitted(self.likelihood, residuals.take(others), labels.uncensored[others])
            bounds[held] = calibration.predictive(Latent.held_out(residuals.take(held)), self.likelihood).interval(
                level
            )
        return HeldOut(
            residuals.rows.copy(), residuals.fold.copy(), labels.y, in_units.predicted, in_units.std, *bounds.T
        )

    def was_fitted_on(self, table: pd.DataFrame) -> bool:
        """Whether the held-out rows are known to stand in their places in `table`."""
        return bool((self._input_differences(table) <= _SAME_INPUT_TOLERANCE).all())

    def recognised_rows(self, table: pd.DataFrame) -> np.ndarray:
        """A mask of the rows of any `table` that alone in it have the inputs of some held-out label.

        It is empty unless there are clearly more of those than chance explains, as in a table of few distinct rows.
        """
        known = _fingerprints(self.held_out_readings.x)
        chunks = gen_batches(len(table), max(_CHUNK_CELLS // max(self.held_out_readings.x.shape[1], table.shape[1]), 1))
        rows = pd.concat(_fingerprints(self.latent.schema.features(table.iloc[each]).standard) for each in chunks)
        has_copy = rows.duplicated(keep=False).to_numpy()
        recognised, by_chance = rows.isin(known).to_numpy() & ~has_copy, len(known) * has_copy.mean()
        return recognised & (recognised.sum() > _CLEAR_EXCESS * by_chance)

    def may_be_fitted_on(self, table: pd.DataFrame, y: np.ndarray) -> bool:
        """Whether `table` and its labels `y` agree with all that the model remembers of the held-out rows."""
        rows = self.residuals.rows
        inputs_differ = (self._input_differences(table) > _SAME_INPUT_TOLERANCE).any()
        return not inputs_differ and np.array_equal(y[rows], self.labels_at(rows).y)

    def _input_differences(self, table: pd.DataFrame) -> np.ndarray:
        if self.labelled.max() >= len(table):
            return np.array(np.inf)
        inputs = self.latent.schema.features(table.iloc[self.residuals.rows]).standard
        return np.abs(inputs - self.held_out_readings.x) / np.maximum(1, np.abs(inputs))


@dataclass(frozen=True)
class SiblingModel:
    """A model whose weights and errors are right for a row that has a sibling among the labels.

    Where labels come in clumps, it is the fit on random folds. Where siblings are exact copies, see `copies.py`.
    """

    rule: SiblingRule
    model: TargetModel

    def predicts(self, table: pd.DataFrame) -> np.ndarray:
        """Which rows of `table` have such a sibling."""
        return self.rule(self.model.latent.schema, table)


class Part(NamedTuple):
    """The rows of a table that one model predicts."""

    model: TargetModel
    rows: np.ndarray  # a mask of the whole table
    table: pd.DataFrame  # those rows


def held_out_or_fitted(model: LatentModel, residuals: Residuals, table: pd.DataFrame, rows: np.ndarray) -> Latent:
    """For labelled `rows` of the fitted `table`: their prediction in `residuals`, or else that of the `model`."""
    source = pd.Index(residuals.rows).get_indexer(rows)
    latent = np.stack(Latent.held_out(residuals))[:, source]
    if (not_held_out := source < 0).any():
        latent[:, not_held_out] = model.predict(table.iloc[rows[not_held_out]])
    return Latent(*latent)


def _fingerprints(inputs: np.ndarray) -> pd.Series:
    """A hash of each row of standardised `inputs`, which their last digits do not change."""
    at_least_one_column = np.c_[np.zeros(len(inputs)), inputs.astype(np.float32)]
    return pd.Series(hash_rows(at_least_one_column.round(5)))
