"""From a table to the mean and the standard deviation of each row's latent value, before calibration.

Three things decide a row's standard deviation, and `LatentModel` applies them in this order:

1. Missing numbers are imputed several times, and the variance between those draws is added (`imputer.py`). A number
   that is probably mistyped is treated as missing (`mistyped.py`).
2. A row outside the labelled range, with an unseen category, far from every labelled row, or predicted beyond every
   exact label, gets an extrapolation error for each view (`novelty.py`). So does a text, a molecule or a photograph
   that is missing or unlike the labelled ones (`embedded_novelty.py`).
3. The prior gives the views' scales for this row. The default prior regresses them on that extrapolation, on the views'
   own deviations and disagreement, on the prediction, and on any noisy category (`consensus/default_prior.py`). It is
   fitted to held-out errors (`stacking.py`).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches
from tqdm.auto import tqdm

from probdicom.columns.schema import Schema
from probdicom.labels.likelihood import Likelihood
from probdicom.model.embedded_novelty import EmbeddedNovelty
from probdicom.model.imputer import Imputer
from probdicom.model.novelty import NoveltyDetector, NoveltyScores
from probdicom.model.prior_inputs import with_columns
from probdicom.model.residuals import Residuals
from probdicom.model.stacking import Consensus, LatentDistribution
from probdicom.views.protocol import FittedViews, Inputs, Readings

_CHUNK_ROWS, _CHUNK_CELLS = 4096, 2**21  # are read at once, so that memory does not grow with the table


class Latent(NamedTuple):
    """Each row's latent value, which is the label after its link. Each field has the shape (rows,)."""

    mean: np.ndarray
    std: np.ndarray  # as for a row among the labelled ones
    widening: np.ndarray  # a factor on that for the row's distance from them, which is 1 for most rows

    @classmethod
    def held_out(cls, residuals: Residuals) -> "Latent":
        return cls(residuals.predicted, residuals.std / residuals.widening, residuals.widening)

    @property
    def widened_std(self) -> np.ndarray:
        return self.std * self.widening


@dataclass(frozen=True)
class LatentModel:
    """One target's model up to calibration. Its methods take a table that `schema.clean` has returned."""

    schema: Schema
    views: FittedViews
    consensus: Consensus
    likelihood: Likelihood
    novelty: NoveltyDetector
    imputer: Imputer
    embedded_novelty: EmbeddedNovelty = field(default_factory=EmbeddedNovelty)

    def predict(self, table: pd.DataFrame, verbose: bool = False) -> Latent:
        def as_columns(readings: Readings, extrapolation_std: np.ndarray) -> np.ndarray:
            return np.column_stack(self._latent(readings, extrapolation_std))

        mean, std, widening = self._for_each_row(as_columns, table, verbose).T
        # A mistyped cell may be right after all, so one deviation must reach past the prediction that believes it.
        rows = np.flatnonzero(widening > 1)
        if len(rows):
            rows = rows[self.novelty.mistyped(self.schema.points(table.iloc[rows])).any(1)]
        if len(rows):
            believed = Latent(*self._for_each_row(as_columns, table.iloc[rows], verbose=False, as_written=True).T)
            reach = np.abs(believed.mean - mean[rows]) + believed.widened_std
            widening[rows] = np.maximum(widening[rows], reach / std[rows])
        return Latent(mean, std, widening)

    def predict_with_sensitivity(self, table: pd.DataFrame) -> tuple[Latent, np.ndarray]:
        """The prediction, and the variance that it would gain from a further error of 1 in every view."""

        def as_columns(readings: Readings, extrapolation_std: np.ndarray) -> np.ndarray:
            usual, wider = (self._latent(readings, std) for std in (extrapolation_std, np.hypot(extrapolation_std, 1)))
            return np.column_stack([*usual, wider.widened_std**2 - usual.widened_std**2])

        *latent, sensitivity = self._for_each_row(as_columns, table, verbose=False).T
        return Latent(*latent), sensitivity

    def view_predictions(self, table: pd.DataFrame, verbose: bool = False) -> np.ndarray:
        """Each view's own prediction, in the label's units. Shape: (rows, M)."""
        return self._for_each_row(lambda readings, _: self.labels_of(readings), table, verbose)

    def noise_scales(self, table: pd.DataFrame, verbose: bool = False) -> np.ndarray:
        """Each view's σ_m and then the label's σ_y, in the label's units near the prediction. Shape: (rows, M + 1)."""

        def scales(readings: Readings, extrapolation_std: np.ndarray) -> np.ndarray:
            slope = self.likelihood.slope(self.likelihood.label_at(self._latent(readings, extrapolation_std).mean))
            return np.column_stack(self.consensus.scales(readings)) * (self.views.scale / slope)[:, None]

        return self._for_each_row(scales, table, verbose)

    def labels_of(self, readings: Readings) -> np.ndarray:
        """The views' `readings` in the label's units. Shape: (rows, M)."""
        return self.likelihood.label_at(self.views.loc + self.views.scale * readings.views.mean(0))

    def novelty_scores(self, table: pd.DataFrame, verbose: bool = False) -> NoveltyScores:
        chunks = self._chunks(table, "comparing rows", verbose)
        parts = [self._scores(chunk) for _, chunk in chunks]
        return NoveltyScores(*map(np.concatenate, zip(*parts, strict=True)))

    def cautions(self, table: pd.DataFrame, verbose: bool = False) -> np.ndarray:
        """For each row, "" or a reason not to trust its interval."""
        scores = self.novelty_scores(table, verbose)
        columns = np.r_[self.schema.coordinates.columns, self.embedded_novelty.positions]
        return self.novelty.cautions(scores, table.columns, columns)

    def corrected(self, table: pd.DataFrame) -> pd.DataFrame:
        """`table` with what the rest of its row suggests in place of each mistyped cell."""
        points = self.schema.points(table)
        if not (mistyped := self.novelty.mistyped(points)).any():
            return table
        among_numbers = mistyped[:, : points.z.shape[1]]
        expected = self.imputer.draws(np.where(among_numbers, np.nan, points.z)).mean(0, keepdims=True)
        without = self.schema.masked(table, mistyped)
        return self.schema.coordinates.completed(without, np.where(among_numbers, expected, np.nan))

    def inputs(self, table: pd.DataFrame) -> Inputs:
        """The rows as the views receive them, with nothing imputed."""
        return Inputs(self.schema.features(table), table.isna().to_numpy(), self.schema.blocks(table))

    def _refuse_if_numbers_are_needed(self, incomplete: pd.DataFrame) -> None:
        """The paper's methods take no missing numbers, and their encoding raises an error that names the column."""
        if len(incomplete):
            self.schema.features(incomplete)

    def _scores(self, table: pd.DataFrame) -> NoveltyScores:
        return self.embedded_novelty.added_to(self.novelty.scores(self.schema.points(table)), table)

    def _latent(self, readings: Readings, extrapolation_std: np.ndarray) -> Latent:
        usual = self.consensus(readings)
        widened = self.consensus(readings, extrapolation_std) if extrapolation_std.any() else usual
        mean, std = unstandardised(widened, self.views)[0], unstandardised(usual, self.views)[1]
        return Latent(mean, std, np.where(extrapolation_std.any(1), (widened.std / usual.std).numpy(), 1.0))

    def _for_each_row(
        self,
        compute: Callable[[Readings, np.ndarray], np.ndarray],
        table: pd.DataFrame,
        verbose: bool,
        as_written: bool = False,
    ) -> np.ndarray:
        """`compute(readings, extrapolation_std)` for all rows of `table`, in their order.

        With `as_written`, even the cells that are probably mistyped are read.
        """
        follows_trends = np.array([view.follows_trends for view in self.views.members])
        positions, results = [], []
        for start, chunk in self._chunks(table, "predicting", verbose):
            scores, missing_std = self._scores(chunk), self.embedded_novelty.missing_std(chunk)
            lacks_numbers = scores.missing[:, : len(self.schema.coordinates.numeric)].sum(1) > 0
            lacks_numbers |= self.embedded_novelty.needs_draws(chunk)
            self._refuse_if_numbers_are_needed(chunk.iloc[lacks_numbers])
            if scores.mistyped.any() and not as_written:
                chunk = self.schema.masked(chunk, scores.mistyped)
                lacks_numbers |= scores.mistyped.any(1)
            for rows, readings in self._read(self.schema.time_clamp.transform(chunk), lacks_numbers):
                positions.append(start + rows)
                readings = with_columns(readings, self.consensus.prior_inputs.columns, chunk, rows)
                extrapolation_std = self.novelty.extrapolation_std(scores.take(rows), readings, follows_trends)
                results.append(compute(readings, np.hypot(extrapolation_std, missing_std[rows, None])))
        return np.concatenate(results)[np.concatenate(positions).argsort()]

    def _chunks(self, table: pd.DataFrame, action: str, verbose: bool) -> Iterator[tuple[int, pd.DataFrame]]:
        """Consecutive parts of `table`, each with the position of its first row."""
        width = max(self.schema.features(table.iloc[:1]).standard.shape[1], table.shape[1])
        size = int(np.clip(_CHUNK_CELLS // width, 1, _CHUNK_ROWS))
        with tqdm(total=len(table), desc=action, unit="row", delay=2, leave=False, disable=not verbose) as bar:
            for rows in gen_batches(len(table), size):
                yield rows.start, table.iloc[rows]
                bar.update(rows.stop - rows.start)

    def _read(self, table: pd.DataFrame, lacks_numbers: np.ndarray) -> Iterator[tuple[np.ndarray, Readings]]:
        """Positions in `table` and their readings, in batches that have the same number of draws."""
        if len(rows := np.flatnonzero(~lacks_numbers)):
            complete = table.iloc[rows] if lacks_numbers.any() else table
            yield rows, self.views.read(self.inputs(complete))

        incomplete = np.flatnonzero(lacks_numbers)
        batches = np.array_split(incomplete, 1 + len(incomplete) * len(self.imputer.donors) // _CHUNK_ROWS)
        for rows in filter(len, batches):
            pilot = self._imputed(table.iloc[rows], list(self.imputer.pilot_draws))
            readings = read_draws(self.views, pilot)
            needs_all = self.imputer.needs_all_draws(pilot, readings)
            if not needs_all.all():
                yield rows[~needs_all], readings.take(~needs_all)
            if needs_all.any():
                yield rows[needs_all], read_draws(self.views, self._imputed(table.iloc[rows[needs_all]], slice(None)))

    def _imputed(self, table: pd.DataFrame, draws: list[int] | slice) -> Inputs:
        values = self.imputer.draws(self.schema.points(table).z)[draws]
        copies = self.embedded_novelty.completed(self.schema.coordinates.completed(table, values), draws)
        return Inputs(self.schema.features(copies), table.isna().to_numpy(), self.schema.blocks(table))


def read_draws(views: FittedViews, imputed: Inputs) -> Readings:
    """The readings of several imputed copies of some rows, with the copies along the axis of draws."""
    rows, readings = len(imputed.missing), views.read(imputed)

    def mean_over_copies(values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values) // rows, rows, values.shape[1]).mean(0)

    draws = readings.views.reshape(-1, rows, len(views.members))
    return Readings(draws, mean_over_copies(readings.view_stds), mean_over_copies(readings.x))


def unstandardised(distribution: LatentDistribution, views: FittedViews) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of a consensus of the `views`, in the units of the latent value."""
    return views.loc + views.scale * distribution.mean.numpy(), views.scale * distribution.std.numpy()
