"""The one path: views → their held-out readings → a prior fitted to those → a label's distribution → calibration."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches
from tqdm.auto import tqdm

from probdicom.consensus import Prior
from probdicom.estimator.held_out import Residuals
from probdicom.estimator.joining import Consensus, Label
from probdicom.views.readings import FittedViews, Readings, Trained

_CHUNK_ROWS, _CHUNK_CELLS = 4096, 2**21


@dataclass(frozen=True)
class Model:
    """Its arguments and results are in the user's units, with an axis for the targets."""

    views: FittedViews
    consensus: tuple[Consensus, ...]  # one for each target
    residuals: Residuals
    held_out: Readings | None  # of the rows of `residuals`; models of format 1 did not keep them

    @classmethod
    def of(cls, trained: Trained, prior: Prior, targets: np.ndarray, groups: np.ndarray, verbose: bool) -> "Model":
        """`targets` is (rows, targets), with NaN in the unlabelled rows. `groups` numbers the labelled rows' groups."""
        (loc, scale), observed = trained.views.units, targets[trained.rows]
        total = (len(np.unique(trained.fold)) + 1) * targets.shape[1]
        with tqdm(total=total, desc="weighing views", unit="fit", delay=2, leave=False, disable=not verbose) as bar:
            fits = [
                Consensus.fit(prior, trained.held_out.of_target(target), y, trained.fold, bar.update)
                for target, y in enumerate(((observed - loc) / scale).T)
            ]
        mean, std = _in_units([label for _, label in fits], trained.views)
        group = groups[np.flatnonzero(~np.isnan(targets[:, 0])).searchsorted(trained.rows)]
        leans = tuple(label.lean() for _, label in fits)
        residuals = Residuals(trained.rows, pd.factorize(group)[0], trained.fold, observed, mean, std, leans)
        return cls(trained.views, tuple(consensus for consensus, _ in fits), residuals, trained.held_out)

    def __call__(self, table: pd.DataFrame, verbose: bool = False) -> np.ndarray:
        """A new label's mean and standard deviation. Shape: (2, rows, targets)."""
        parts = [
            _in_units([consensus(own) for consensus, own in self.by_target(readings)], self.views)
            for readings in self.read(table, verbose)
        ]
        return np.concatenate(parts, axis=1)

    def read(self, table: pd.DataFrame, verbose: bool = False) -> Iterator[Readings]:
        """In chunks, so that memory does not grow with the table."""
        size = int(np.clip(_CHUNK_CELLS // self.views.encode(table.iloc[:1]).shape[1], 1, _CHUNK_ROWS))
        with tqdm(total=len(table), desc="predicting", unit="row", delay=2, leave=False, disable=not verbose) as bar:
            for rows in gen_batches(len(table), size):
                yield self.views(table.iloc[rows])
                bar.update(rows.stop - rows.start)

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


def _in_units(labels: list[Label], views: FittedViews) -> np.ndarray:
    loc, scale = views.units
    mean, std = np.transpose([(label.mean.numpy(), label.stddev.numpy()) for label in labels], (1, 2, 0))
    return np.stack([loc + scale * mean, scale * std])
