"""The one path: views → their held-out readings → a prior fitted to those → a label's distribution → calibration."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches
from tqdm.auto import tqdm

from probdicom.blanks.cloud import DRAWS
from probdicom.blanks.familiar import Departures, Familiar
from probdicom.blanks.time import Rewind
from probdicom.consensus import Prior
from probdicom.encoding.detected import Detections
from probdicom.estimator.held_out import Residuals, root_mean_square
from probdicom.estimator.joining import Consensus, Label
from probdicom.views.readings import FittedViews, Readings, Trained

_CHUNK_ROWS, _CHUNK_CELLS = 4096, 2**21
_FEW_DRAWS, _NEGLIGIBLE = slice(2, None, 6), 0.1  # enough, where they differ by less than this share of the error
_TREND_DOUBT = 0.5  # the share of a trend's course, beyond the labels, by which a view that follows it may be wrong


@dataclass(frozen=True)
class Model:
    """Its arguments and results are in the user's units, with an axis for the targets."""

    views: FittedViews
    consensus: tuple[Consensus, ...]  # one for each target
    residuals: Residuals
    held_out: Readings | None  # of the rows of `residuals`; models of format 1 did not keep them
    labelled: np.ndarray | None = None  # the positions of all labelled rows; nor these, or what follows
    familiar: Familiar | None = None
    left_out: tuple[int, ...] = ()  # the positions of columns that only labelled rows had
    rewind: Rewind | None = None
    as_blanks: Residuals | None = None  # held-out errors, weighted and masked as the blanks would have them
    forward: bool = False  # whether those are of later labels, predicted from earlier ones
    detections: Detections | None = None  # for a table as the user gives it; the methods below take its result

    @classmethod
    def of(cls, trained: Trained, prior: Prior, targets: np.ndarray, groups: np.ndarray, verbose: bool) -> "Model":
        """`targets` is (rows, targets), with NaN in the unlabelled rows. `groups` numbers the labelled rows' groups."""
        (loc, scale), observed = trained.views.units, targets[trained.rows]
        total = len(np.unique(trained.fold)) * targets.shape[1]
        with tqdm(total=total, desc="weighing views", unit="fit", delay=2, leave=False, disable=not verbose) as bar:
            fits = [
                Consensus.fit(prior, trained.held_out.of_target(target), y, trained.fold, bar.update, trained.general)
                for target, y in enumerate(((observed - loc) / scale).T)
            ]
        mean, std = _in_units([label for _, label in fits], trained.views)
        labelled = np.flatnonzero(~np.isnan(targets[:, 0]))
        group = groups[labelled.searchsorted(trained.rows)]
        leans = tuple(label.lean() for _, label in fits)
        residuals = Residuals(trained.rows, pd.factorize(group)[0], trained.fold, observed, mean, std, leans)
        return cls(trained.views, tuple(consensus for consensus, _ in fits), residuals, trained.held_out, labelled)

    @property
    def calibration(self) -> Residuals:
        return self.as_blanks or self.residuals

    def __call__(self, table: pd.DataFrame, verbose: bool = False) -> np.ndarray:
        """A new label's mean and standard deviation. Shape: (2, rows, targets)."""
        return np.moveaxis(self.answer(self._mean_and_std, table, verbose), -1, 0)

    def answer(self, question: Callable[[Readings], np.ndarray], table: pd.DataFrame, verbose: bool) -> np.ndarray:
        """`question` of each row's readings, in chunks, so that memory does not grow with the table."""
        positions, answers = [], []
        for rows, chunk in self._chunks(table, "predicting", verbose):
            for part, readings in self._read(chunk):
                positions.append(rows.start + part)
                answers.append(question(readings))
        return np.concatenate(answers)[np.concatenate(positions).argsort()]

    def departures(self, table: pd.DataFrame, verbose: bool = False) -> Departures:
        if self.familiar is None:
            raise ValueError(
                "This model was saved in format 1, which does not describe its labelled rows. Fit it again."
            )
        parts = [self.familiar(chunk) for _, chunk in self._chunks(table, "comparing rows", verbose)]
        return Departures(*map(np.concatenate, zip(*parts, strict=True)))

    def was_fitted_on(self, table: pd.DataFrame) -> bool:
        """Whether the held-out rows are in their places in `table`."""
        if self.held_out is None or self.labelled is None or self.labelled.max() >= len(table):
            return False
        return np.allclose(self.views.encode(table.iloc[self.residuals.rows]), self.held_out.x, atol=1e-4)

    def by_target(self, readings: Readings) -> Iterator[tuple[Consensus, Readings]]:
        return ((consensus, readings.of_target(target)) for target, consensus in enumerate(self.consensus))

    def predictions(self, readings: Readings) -> np.ndarray:
        """Each view's. Shape: (rows, targets, M)."""
        loc, scale = self.views.units
        return loc[:, None] + scale[:, None] * readings.views.mean(0)

    def scales(self, readings: Readings) -> np.ndarray:
        """Each view's σ_m, and then the label's σ_y. Shape: (rows, targets, M + 1)."""
        scales = [
            consensus.spread * np.column_stack(consensus.scales(own)) for consensus, own in self.by_target(readings)
        ]
        return np.stack(scales, 1) * self.views.units[1][:, None]

    def _mean_and_std(self, readings: Readings) -> np.ndarray:
        labels = [consensus(own) for consensus, own in self.by_target(readings)]
        return np.moveaxis(_in_units(labels, self.views), 0, -1)

    def _chunks(self, table: pd.DataFrame, doing: str, verbose: bool) -> Iterator[tuple[slice, pd.DataFrame]]:
        size = int(
            np.clip(_CHUNK_CELLS // max(self.views.encode(table.iloc[:1]).shape[1], table.shape[1]), 1, _CHUNK_ROWS)
        )
        with tqdm(total=len(table), desc=doing, unit="row", delay=2, leave=False, disable=not verbose) as bar:
            for rows in gen_batches(len(table), size):
                yield rows, table.iloc[rows]
                bar.update(rows.stop - rows.start)

    def _read(self, table: pd.DataFrame) -> Iterator[tuple[np.ndarray, Readings]]:
        """Positions and their readings. Numbers that a row lacks are latent, and each draw of them is read."""
        if self.familiar is None:
            yield np.arange(len(table)), self.views(table)
            return
        departures = self.familiar(table)
        astray = departures.remoteness[..., None] * np.where(self.views.flat, 1.0, _TREND_DOUBT)
        table = table if self.rewind is None else self.rewind(table)
        incomplete = departures.lacking[:, self.familiar.coordinates.numeric].any(1)
        if len(rows := np.flatnonzero(~incomplete)):
            yield rows, self.views(table.iloc[rows] if incomplete.any() else table)._replace(astray=astray[rows])
        parts = np.array_split(np.flatnonzero(incomplete), 1 + incomplete.sum() * DRAWS // _CHUNK_ROWS)
        for rows in filter(len, parts):
            self.views.encode(table.iloc[rows])  # views that take no missing numbers refuse them here
            few = self._drawn(table.iloc[rows], _FEW_DRAWS)._replace(astray=astray[rows])
            usual = root_mean_square(self.residuals.errors) / self.views.units[1]
            matters = (np.nanmean(few.views, axis=-1).std(0) > _NEGLIGIBLE * usual).any(1)
            if not matters.all():
                yield rows[~matters], few.take(~matters)
            if len(rows := rows[matters]):
                yield rows, self._drawn(table.iloc[rows], slice(None))._replace(astray=astray[rows])

    def _drawn(self, table: pd.DataFrame, draws: slice) -> Readings:
        assert self.familiar is not None
        views, doubts, x, _ = self.views(self.familiar.completed(table, draws), table.isna().to_numpy())
        doubts, x = (part.reshape(len(part) // len(table), len(table), *part.shape[1:]).mean(0) for part in (doubts, x))
        return Readings(views.reshape(-1, len(table), *views.shape[2:]), doubts, x)


def _in_units(labels: list[Label], views: FittedViews) -> np.ndarray:
    loc, scale = views.units
    mean, std = np.transpose([(label.mean.numpy(), label.stddev.numpy()) for label in labels], (1, 2, 0))
    return np.stack([loc + scale * mean, scale * std])
