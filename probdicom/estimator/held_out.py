"""Predictions of labels that were held out, and the intervals that they support."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np


class HeldOut(NamedTuple):
    """An entry per held-out label. `rows` are their positions in the `X` that was fitted."""

    rows: np.ndarray
    fold: np.ndarray
    observed: np.ndarray
    predicted: np.ndarray
    std: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class Residuals:
    rows: np.ndarray
    fold: np.ndarray
    observed: np.ndarray  # (rows, targets), like the next two
    predicted: np.ndarray
    std: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return self.predicted - self.observed

    def multiplier(self, level: float) -> np.ndarray:
        """The conformal quantile of |error| / std for each target: the ⌈level · (n + 1)⌉-th smallest of n."""
        return self._ordered()[self._rank(level, len(self.rows)) - 1]

    def held_out(self, level: float | None, shape: tuple[int, ...]) -> HeldOut:
        """A row's bounds use the other folds' residuals, where those support the level, so that coverage is a test."""
        half = np.full_like(self.std, np.nan)
        if level is not None:
            half = self.std * self.multiplier(level)
            for fold in np.unique(self.fold):
                others = self.fold != fold
                if others.sum() >= _needed(level):
                    half[~others] = self.std[~others] * self._ordered(others)[self._rank(level, others.sum()) - 1]
        parts = self.observed, self.predicted, self.std, self.predicted - half, self.predicted + half
        return HeldOut(self.rows.copy(), self.fold.copy(), *(part.reshape(-1, *shape).copy() for part in parts))

    def _ordered(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.sort(np.abs(self.errors / self.std)[rows], axis=0)

    @staticmethod
    def _rank(level: float, count: int) -> int:
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must lie between 0 and 1, as 0.9 does for 90 %; got {level!r}.")
        if count < _needed(level):
            raise ValueError(
                f"A {100 * level:g} % interval needs {_needed(level)} held-out labels, and there are {count}. "
                f"They support a level of up to {math.floor(1000 * count / (count + 1)) / 1000:g}."
            )
        return min(max(math.ceil(level * (count + 1) - 1e-9), 1), count)


def _needed(level: float) -> int:
    return max(math.ceil(level / (1 - level) - 1e-6), 1)


def root_mean_square(errors: np.ndarray) -> np.ndarray:
    """Along the first axis, in units whose squares would overflow too."""
    return np.hypot.reduce(errors, axis=0) / math.sqrt(len(errors))
