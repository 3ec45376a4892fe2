"""Weights as scikit-learn means them: a row of weight 3 is three copies of it, and a row of weight 0 is not there."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probdicom.estimator.held_out import Residuals
from probdicom.estimator.measurements import Measurements
from probdicom.estimator.model import Model
from probdicom.minimums import USUAL_LEVEL, needed_for

_MOST_REPLICATES = 0.05  # of the rows that share their inputs with another


@dataclass(frozen=True)
class Distinct:
    """A table with one row for all copies of a labelled one, in an order that does not depend on the user's."""

    rows: np.ndarray | slice  # those of the user's table that make this one
    measured: Measurements  # of those rows
    labelled: np.ndarray  # the user's labelled rows that count,
    stand_in: np.ndarray  # the row of this table that stands for each,
    written: Measurements  # and what the user gave for each

    @classmethod
    def of(cls, table: pd.DataFrame, measured: Measurements, apart: np.ndarray | None) -> "Distinct":
        """Rows that differ in `apart`, such as their group, are no copies."""
        counts = measured.counted
        labelled, blanks = (np.flatnonzero(counts & own) for own in (measured.labelled, ~measured.labelled))
        written = measured.take(labelled)
        if len(np.unique(written.y, axis=0)) < len(labelled) or len(np.unique(written.weight)) > 1:
            first, which = _copies(table.iloc[labelled], written, None if apart is None else apart[labelled])
            weight = np.bincount(which, written.weight)
            if len(first) < len(labelled) or np.ptp(weight):
                rows = np.r_[labelled[first], blanks]
                merged = replace(measured.take(rows), weight=np.r_[weight, measured.weight[blanks]])
                return cls(rows, merged, labelled, which, written)
        kept = np.flatnonzero(counts)
        return cls(
            slice(None) if counts.all() else kept, measured.take(kept), labelled, kept.searchsorted(labelled), written
        )

    def restored(self, model: Model) -> Model:
        """With its held-out labels in the rows that the user gave them."""

        def spread(residuals: Residuals) -> tuple[Residuals, np.ndarray]:
            source = pd.Index(residuals.rows).get_indexer(self.stand_in)
            held, weight = source >= 0, self.written.weight
            weights = weight[held] / weight[held].mean() if np.ptp(weight) else None
            return replace(residuals.take(source[held]), rows=self.labelled[held], sample_weight=weights), source[held]

        residuals, source = spread(model.residuals)
        return replace(
            model,
            residuals=residuals,
            held_out=model.held_out and model.held_out.take(source),
            as_blanks=model.as_blanks and spread(model.as_blanks)[0],
            labelled=self.labelled,
            measured=self.written,
        )


def _copies(table: pd.DataFrame, measured: Measurements, apart: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The first of each row's copies, in the order of their contents, and each row's place among those."""
    inputs = pd.factorize(pd.util.hash_pandas_object(table, index=False, categorize=False), sort=True)[0]
    given = np.c_[inputs, np.zeros(len(table)) if apart is None else pd.factorize(apart)[0]]
    _, first, which = np.unique(np.c_[measured.y, measured.side, given], axis=0, return_index=True, return_inverse=True)
    places = len(np.unique(given, axis=0))
    # Where equal inputs often have unequal labels, as in a designed experiment, equal labels are replicates too.
    if len(first) - places > _MOST_REPLICATES * (len(table) - places) or len(first) < needed_for(USUAL_LEVEL):
        return np.arange(len(table)), np.arange(len(table))
    return first, which
