"""Predictions of labels that were held out, and the intervals that they support."""

import math
import warnings
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import ndtri

from probdicom.minimums import USUAL_LEVEL, highest_level, needed_for

SCORES = np.linspace(-3, 3, 13)
_LEAN_PRIOR_ROWS = 100  # symmetry counts as much as this many errors
_CLEARLY_EASIER, _IF_SHIFTED = 0.75, 0.9  # random labels come to 0.8 by chance


class HeldOut(NamedTuple):
    """An entry per held-out label. `rows` are their positions in the `X` that was fitted."""

    rows: np.ndarray
    fold: np.ndarray
    observed: np.ndarray
    predicted: np.ndarray
    std: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of_all_targets(cls, parts: "list[HeldOut]") -> "HeldOut":
        """From one for each target. Where a row lacks a target, its fold is −1 and the rest NaN."""
        rows = np.unique(np.concatenate([part.rows for part in parts]))
        values = np.full((len(cls._fields) - 1, len(rows), len(parts)), np.nan)
        for target, part in enumerate(parts):
            values[:, rows.searchsorted(part.rows), target] = [own.ravel() for own in part[1:]]
        return cls(rows, np.nan_to_num(values[0], nan=-1).astype(np.int64), *values[1:])


@dataclass(frozen=True)
class Residuals:
    rows: np.ndarray
    group: np.ndarray  # numbered from 0
    fold: np.ndarray
    observed: np.ndarray  # (rows, targets), like the next two
    predicted: np.ndarray
    std: np.ndarray
    # For each target whose label is lopsided: the standardised errors that stand for the symmetric `SCORES`.
    leans: tuple[np.ndarray | None, ...] = ()
    weight: np.ndarray | None = None  # (rows,): how well each stands for the blanks; None is all alike
    sample_weight: np.ndarray | None = None  # (rows,): the user's, with mean 1

    def take(self, rows: np.ndarray) -> "Residuals":
        names = "rows", "group", "fold", "observed", "predicted", "std", "weight", "sample_weight"
        return replace(self, **{name: own[rows] for name in names if (own := getattr(self, name)) is not None})

    def of_target(self, target: int) -> "Residuals":
        observed, predicted, std = (part[:, target, None] for part in (self.observed, self.predicted, self.std))
        return replace(self, observed=observed, predicted=predicted, std=std, leans=self.leans[target : target + 1])

    @property
    def counts(self) -> np.ndarray:
        """How much each row counts, with mean 1."""
        counts = np.ones(len(self.rows))
        for factor in self.weight, self.sample_weight:
            counts = counts if factor is None else counts * factor
        return counts / counts.mean()

    @property
    def rmse(self) -> np.ndarray:
        return root_mean_square(np.sqrt(self.counts)[:, None] * self.errors)

    @property
    def errors(self) -> np.ndarray:
        return self.predicted - self.observed

    @property
    def scores(self) -> np.ndarray:
        """(observed − predicted) / std, made symmetric."""
        return self._leaned(-self.errors / self.std, inverse=True)

    def offsets(self, sizes: np.ndarray) -> np.ndarray:
        """The lower and upper bounds at scores of these `sizes`, in deviations. (..., targets) -> (2, ..., targets)."""
        return self._leaned(np.stack([-sizes, sizes]))

    def own_lean(self, target: int) -> np.ndarray:
        """A lean under which each tail misses as often, as far as this many errors can show that."""
        errors, shares = (-self.errors / self.std)[:, target], np.array([0.05, 0.5, 0.95])
        counts, usual = self.counts[errors.argsort()], ndtri(shares)
        found = np.interp(shares * len(errors), counts.cumsum() - counts / 2, np.sort(errors))
        low, middle, high = usual + (found - usual) * len(errors) / (len(errors) + _LEAN_PRIOR_ROWS)
        return middle + SCORES * np.where(SCORES < 0, middle - low, high - middle) / usual[2]

    def _leaned(self, values: np.ndarray, inverse: bool = False) -> np.ndarray:
        for target, lean in enumerate(self.leans):
            if lean is not None:
                knots = (lean, SCORES) if inverse else (SCORES, lean)
                values[..., target] = make_interp_spline(*knots, k=1)(values[..., target])
        return values

    def ease(self, std: np.ndarray) -> np.ndarray:
        """The factor on these errors for rows whose deviations are `std`, if it is clearly below 1. Shape: (targets,).

        Suggested rows are hard to predict, and each leaves a gap when it is held out. Weights cannot undo that, but the
        model's own deviations show it.
        """
        weight = 1.0 if self.weight is None else np.sqrt(self.weight / self.weight.mean())[:, None]
        claimed = self.std.clip(max=np.abs(self.errors).max(0))  # one wild deviation must not make all else look easy
        factor = root_mean_square(std) / root_mean_square(weight * claimed).clip(1e-300)
        return np.where(factor < (_IF_SHIFTED if np.ptp(weight) else _CLEARLY_EASIER), factor, 1.0)

    def multiplier(self, level: float) -> np.ndarray:
        """The conformal quantile of |score| for each target: the ⌈level · (n + 1)⌉-th smallest of n."""
        self.check(level)
        return self.quantile(level)

    def check(self, level: float) -> None:
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must lie between 0 and 1, as 0.9 does for 90 %; got {level!r}.")
        count = len(self.rows)
        if count < needed_for(level):
            raise ValueError(
                f"A {100 * level:g} % interval needs {needed_for(level)} held-out labels, and there are {count}. "
                f"They support a level of up to {highest_level(count):g}."
            )
        groups = self.group.max() + 1
        if level > USUAL_LEVEL and groups < needed_for(level):  # up to the usual level, `fit` has warned
            warnings.warn(
                f"A {100 * level:g} % interval is sure to hold for a new group only with {needed_for(level)} groups "
                f"of labels, and there are {groups}.",
                stacklevel=1,
            )

    def bounds(self, level: float | None) -> np.ndarray:
        """Each row's, (2, rows, targets), from the other folds if they support the level, so coverage is a test."""
        sizes = np.full_like(self.std, np.nan)
        if level is not None:
            sizes[:] = self.multiplier(level)
            for fold in np.unique(self.fold):
                others = self.fold != fold
                if others.sum() >= needed_for(level):
                    sizes[~others] = self.quantile(level, others)
        return self.predicted + self.std * self.offsets(sizes)

    def quantile(self, level: float, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        group = np.unique(self.group[rows], return_inverse=True)[1]
        weight = self.counts[rows]
        return np.array([_conformal(sizes, group, weight, level) for sizes in np.abs(self.scores)[rows].T])


def _conformal(sizes: np.ndarray, group: np.ndarray, weight: np.ndarray, level: float) -> float:
    """A group counts once, whatever its size. Rows that err together count as fewer, and so do uneven weights."""
    counts, order = np.bincount(group), sizes.argsort()
    shares = np.cumsum((weight / counts[group])[order])

    def quantile(share: float) -> float:
        return sizes[order[(shares[:-1] / shares[-1] < share - 1e-9).sum()]]

    # The number of independent rows whose share of misses would vary as much as the groups' does.
    misses = np.bincount(group, sizes > quantile(level)) / counts
    independent = np.clip((len(counts) - 1) * level * (1 - level) / max(misses.var(), 1e-12), len(counts), len(sizes))
    return quantile(level * (1 + np.mean(weight**2) / weight.mean() ** 2 / independent))


def root_mean_square(errors: np.ndarray) -> np.ndarray:
    """Along the first axis, in units whose squares would overflow too."""
    return np.hypot.reduce(errors, axis=0) / math.sqrt(len(errors))
