"""The error that rows share when they all lie beyond the same end of a column's labelled range.

If the trend does not go on as the views suppose, all those rows are wrong in the same direction. No held-out label
shows that error, and no number of rows averages it out.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from probdicom.model.latent import LatentModel
from probdicom.model.novelty import NoveltyScores


class SharedExtrapolation(NamedTuple):
    """The rows outside the labelled range. Each field has an entry for each of them."""

    rows: np.ndarray = np.empty(0, int)  # their positions among the unlabelled rows
    end: np.ndarray = np.empty(0, int)  # the limit that each passes most: 2 · column, plus 1 for the upper one
    widening: np.ndarray = np.empty(0)  # the factor on each one's standard deviation

    @classmethod
    def of(cls, model: LatentModel, unlabelled: pd.DataFrame, scores: NoveltyScores) -> "SharedExtrapolation":
        """The `scores` are those of the `unlabelled` rows."""
        rows = np.flatnonzero(scores.outside >= 0)
        if not len(rows):
            return cls()
        outside, column = unlabelled.iloc[rows], scores.outside[rows]
        is_above = model.schema.points(outside).z[np.arange(len(rows)), column] > 0
        return cls(rows, 2 * column + is_above, model.predict(outside).widening.clip(1))

    def std_of_totals(self, std: np.ndarray, weight: np.ndarray, domain: np.ndarray, domains: int) -> np.ndarray:
        """What it adds to the deviation of each domain's total. The arrays have an entry for each unlabelled row."""
        return self._summed(std[self.rows] * np.sqrt(1 - self.widening**-2), weight, domain, domains)

    def std_of_counts(self, chance: np.ndarray, weight: np.ndarray, domain: np.ndarray, domains: int) -> np.ndarray:
        """What it adds to the deviation of each domain's weight above a limit, which a row passes with its `chance`."""
        # In units of a row's other errors: how far its mean lies above the limit, and the size of the shared error.
        above, shared = ndtri(chance[self.rows]) * self.widening, np.sqrt(self.widening**2 - 1)
        return self._summed((ndtr(above + shared) - ndtr(above - shared)) / 2, weight, domain, domains)

    def _summed(self, errors: np.ndarray, weight: np.ndarray, domain: np.ndarray, domains: int) -> np.ndarray:
        """Errors add up beyond one end, and their squares add up across the ends."""
        by_end = np.zeros((domains, self.end.max(initial=0) + 1))
        np.add.at(by_end, (domain[self.rows], self.end), weight[self.rows] * errors)
        return np.hypot.reduce(by_end, axis=1)
