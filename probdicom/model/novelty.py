"""Novelty detection: how a row differs from the labelled ones, what that adds to its error, and how to say so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy.stats import betabinom
from sklearn.metrics import euclidean_distances

from probdicom.columns.coordinates import Points
from probdicom.model.covariance import Covariance, complete_rows, reference_rows
from probdicom.model.extrapolation import TREND_ERROR_SHARE, UNKNOWN_DISTANCE, beyond, trends_and_effects
from probdicom.model.mistyped import mistyped_cells
from probdicom.numerics import soft_clip
from probdicom.views.protocol import Readings

_FALSE_ALARM_RATE = 0.01  # the share of rows like the labelled ones that each rule may flag
_SIGNIFICANCE = 0.001  # at which the unlabelled rows, as a whole, count as different from the labelled ones
# A row may pass the labelled range by a share 15 / labels of that range, within these limits, before it is flagged.
_MARGIN_LABELS, _MARGIN_LIMITS = 15, (0.05, 0.4)
_CHECKED_FACTOR = 2  # times the furthest that any held-out group had to be extrapolated
_MIN_MISSING = 3  # labelled rows without an input, from which the views can learn to do without it
_RADIUS_FACTOR = 1.5  # times the distance within which 99 % of the labelled rows have a neighbour
_MIN_ROWS_FOR_RADIUS = 10  # fewer say too little of the usual distance
_LABEL_ERROR_SHARE = 1 / 3  # of the way past the last exact label, by which a view that follows a trend may be wrong
_NAMED_COLUMNS = 3  # in a caution


class NoveltyScores(NamedTuple):
    """How each row differs from the labelled ones. A column is a position among the coordinates, or −1 for none."""

    missing: np.ndarray  # (rows, coordinates): what a row lacks, if the labelled rows seldom lack as much
    mistyped: np.ndarray  # (rows, coordinates): the numbers that are probably mistyped, which the views ignore
    unseen: np.ndarray  # a column with a category that no labelled row has
    outside: np.ndarray  # the column that lies furthest outside the labelled range
    isolated: np.ndarray  # for a row that is far from every labelled one, the column that adds most to that
    label_shift: np.ndarray  # how far the label may have moved out there, in its standard deviations

    @classmethod
    def none(cls, points: Points) -> "NoveltyScores":
        no_column = np.full(len(points.z), -1)
        missing, mistyped = np.zeros_like(points.missing), np.zeros_like(points.missing)
        return cls(missing, mistyped, no_column, no_column, no_column, label_shift=np.zeros(len(no_column)))

    def take(self, rows: np.ndarray) -> "NoveltyScores":
        return NoveltyScores(*(field[rows] for field in self))

    @property
    def is_novel(self) -> np.ndarray:
        """Whether each row is unlike the labelled ones in what it has, as opposed to what it lacks."""
        return (self.unseen >= 0) | (self.outside >= 0) | (self.isolated >= 0)


class NoveltyDetector(Protocol):
    def scores(self, points: Points) -> NoveltyScores: ...

    def mistyped(self, points: Points) -> np.ndarray: ...

    def extrapolation_std(
        self, scores: NoveltyScores, readings: Readings, follows_trends: np.ndarray
    ) -> np.ndarray: ...

    def cautions(self, scores: NoveltyScores, names: Sequence[object], columns: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Novelty:
    """What the labelled rows were like. Numbers are in the units of `Points.z`."""

    covariance: Covariance
    neighbours: np.ndarray  # labelled rows, whitened
    radius: float  # a row with none of the `neighbours` this near is isolated
    limits: np.ndarray  # (2, numeric columns): the labelled range
    margins: np.ndarray  # (2, numeric columns): how far beyond each limit a row may lie by chance
    max_new_values: float  # how many columns that are constant among the labels a row may differ in by chance
    required: np.ndarray  # (coordinates,): whether a row that lacks it is unlike the labelled rows
    max_missing: int  # the most numbers that a labelled row lacks, the rarest rows apart
    imputable: np.ndarray  # (numeric columns,): whether a missing value there is imputed
    trends: np.ndarray  # (numeric columns,): the label's change for a deviation of each, in its own deviations
    effects: np.ndarray  # (categorical columns,): the deviation of the levels' mean labels, likewise
    label_range: tuple[float, float]  # of the exact labels, in the units of the readings
    trend_error_share: float = TREND_ERROR_SHARE
    usually_unseen: tuple[int, ...] = ()  # the categorical columns whose level was new for most held-out rows too

    @classmethod
    def fit(
        cls,
        labelled: Points,
        y: np.ndarray,
        groups: np.ndarray,
        unlabelled: Points,
        limits: np.ndarray,
        imputable: np.ndarray,
        label_range: tuple[float, float],
    ) -> "Novelty":
        """`y` and `groups` hold the latent value and the group of each `labelled` row.

        A row is novel if it differs from the labelled ones by more than those differ from other groups than their own.
        """
        reference, positions = reference_rows(labelled.z, y)
        covariance = Covariance.fit(reference)
        neighbours = covariance.whiten(reference)
        trends, effects = trends_and_effects(labelled, y)
        return cls(
            covariance,
            neighbours,
            _radius(neighbours, groups[positions]),
            limits,
            _margins(np.nan_to_num(labelled.z), groups, trends, unlabelled.z),
            _max_new_values(labelled.z, groups, unlabelled.z),
            _required(labelled.missing, unlabelled.missing),
            int(np.quantile(np.isnan(labelled.z).sum(1), 1 - _FALSE_ALARM_RATE, method="higher")),
            imputable,
            trends,
            effects,
            label_range,
            usually_unseen=_usually_unseen(labelled.codes, groups),
        )

    def scores(self, points: Points) -> NoveltyScores:
        z, numeric = points.z, points.z.shape[1]
        lacks_much = (points.missing & self.required).any(1) | (np.isnan(z).sum(1) > self.max_missing)
        missing, unseen = points.missing & lacks_much[:, None], points.codes < 0
        excess = beyond(self.limits, z)  # (2, rows, columns)
        new_values = (excess.max(0) > 0) & (self.limits[0] == self.limits[1])
        too_many_new = new_values * (new_values.sum(1) > self.max_new_values)[:, None]
        distance, farthest_column = self._distance(z)

        # The label may have moved along a trend, by an unknown category's effect, or with the distance: by the most.
        not_imputed = missing[:, :numeric] & ~self.imputable
        along_trends = (soft_clip(excess.max(0)) + UNKNOWN_DISTANCE * not_imputed) * self.trends
        by_categories = UNKNOWN_DISTANCE * (unseen | missing[:, numeric:]) * self.effects
        with_distance = 0.5 * np.log(distance.clip(1))
        unseen[:, list(self.usually_unseen)] = False  # the held-out errors have checked those intervals
        return NoveltyScores(
            missing,
            self.mistyped(points),
            unseen=_highest(np.c_[np.zeros(z.shape), unseen * (1 + self.effects)]),
            outside=_highest((excess - self.margins[:, None]).max(0).clip(0) + too_many_new),
            isolated=np.where(distance > 1, farthest_column, -1),
            label_shift=np.c_[along_trends, by_categories, with_distance].max(1),
        )

    def mistyped(self, points: Points) -> np.ndarray:
        """Which numbers are probably mistyped. Shape: (rows, coordinates)."""
        among_numbers = mistyped_cells(points.z, self.limits, self.covariance, len(self.neighbours)) & self.imputable
        return np.c_[among_numbers, np.zeros(points.codes.shape, bool)]

    def extrapolation_std(self, scores: NoveltyScores, readings: Readings, follows_trends: np.ndarray) -> np.ndarray:
        """Each view's further error where a row's inputs, or its label, lie beyond the labelled ones. Shape: (rows, M).

        A view that cannot follow a trend misses all of the way there, and one that can may be wrong by a part of it.
        """
        by_inputs = scores.label_shift[:, None] * np.where(follows_trends, self.trend_error_share, 1.0)
        views = readings.views.mean(0)
        trend = np.nanmedian(views[:, follows_trends], axis=1, keepdims=True) if follows_trends.any() else views
        past_labels = np.abs(trend - trend.clip(*self.label_range))
        # A tree's prediction levels off well before the last label, so it misses by more than the way past that.
        missed = np.minimum(np.abs(trend - np.nan_to_num(views)), past_labels / _LABEL_ERROR_SHARE)
        return np.maximum(by_inputs, np.maximum(_LABEL_ERROR_SHARE * past_labels, np.where(follows_trends, 0, missed)))

    def cautions(self, scores: NoveltyScores, names: Sequence[object], columns: np.ndarray) -> np.ndarray:
        """For each row, "" or the gravest reason not to trust its interval.

        `names` are those of the table's columns, and `columns` holds each coordinate's position among them.
        """
        spelt = np.array([repr(name) if isinstance(name, str) else f"column {name}" for name in names], dtype=object)
        reasons = np.full(len(scores.missing), "", dtype=object)
        for coordinate, reason in (
            (scores.isolated, "unlike any labelled row, most of all in "),
            (scores.unseen, "unseen category in "),
            (scores.outside, "outside the labelled range of "),
            (_highest(scores.mistyped), "ignored a value that is probably mistyped, in "),
        ):
            reasons[coordinate >= 0] = reason + spelt[columns[coordinate[coordinate >= 0]]]
        for row in np.flatnonzero(scores.missing.any(1) & (scores.outside < 0)):
            lacked = spelt[np.sort(columns[scores.missing[row]])]
            more = f" and {len(lacked) - _NAMED_COLUMNS} more" if len(lacked) > _NAMED_COLUMNS else ""
            reasons[row] = f"missing {', '.join(lacked[:_NAMED_COLUMNS])}{more}, unlike the labelled rows"
        return reasons

    def _distance(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Mahalanobis distance to the nearest labelled row, in radii, and the column that adds most to it.

        It is 0 for a row that lacks a number, where it cannot be told.
        """
        if np.isinf(self.radius):
            return np.zeros(len(z)), np.zeros(len(z), np.int64)
        whitened = self.covariance.whiten(complete_rows(z))
        step = whitened - self.neighbours[euclidean_distances(whitened, self.neighbours, squared=True).argmin(1)]
        axes, deviations = self.covariance.axes, self.covariance.deviations
        contributions = (step * deviations @ axes) * (step / deviations @ axes)  # δ ∘ Σ⁻¹δ, which sums to ‖step‖²
        distance = np.where(np.isnan(z).any(1), 0, np.linalg.norm(step, axis=1) / self.radius)
        return distance, contributions.argmax(1)


def _radius(neighbours: np.ndarray, groups: np.ndarray) -> float:
    if len(neighbours) < _MIN_ROWS_FOR_RADIUS or not neighbours.shape[1]:
        return np.inf
    nearest_other = np.where(groups[:, None] == groups, np.inf, euclidean_distances(neighbours)).min(1)
    return float(_RADIUS_FACTOR * np.quantile(nearest_other, 1 - _FALSE_ALARM_RATE, method="higher"))


def _usually_unseen(codes: np.ndarray, groups: np.ndarray) -> tuple[int, ...]:
    """The categorical columns in which most rows have a level that no other group has, such as the groups' own name."""
    by_level = (pd.Series(groups).groupby(column).transform("nunique") for column in codes.T)
    return tuple(index for index, groups_with_level in enumerate(by_level) if (groups_with_level == 1).mean() > 0.5)


def _max_new_values(z: np.ndarray, groups: np.ndarray, unlabelled: np.ndarray) -> float:
    """In how many columns a row may have a value that no labelled row has, where those all have the same one.

    In a sparse table a few are usual, as leaving out each group shows. None are, if unlabelled rows have them far more
    often than the held-out ones do.
    """
    differs = ~np.isnan(z) & (np.nan_to_num(z) != np.median(np.nan_to_num(z), axis=0))
    first, last = (np.where(differs, sign * groups[:, None], -np.inf).max(0) * sign for sign in (-1, 1))
    held_out_counts = (differs & (first == last)).sum(1)  # columns in which only the row's own group differs
    constant = ~differs.any(0)
    with_new = (np.nan_to_num(unlabelled[:, constant]) != np.nan_to_num(z[0, constant])).any(1).sum()
    held_out_rate, count = (held_out_counts > 0).mean(), groups.max() + 1
    p_value = betabinom.sf(with_new - 1, len(unlabelled), held_out_rate * count + 1, (1 - held_out_rate) * count + 1)
    if p_value < _SIGNIFICANCE and with_new > 2 * held_out_rate * len(unlabelled):
        return 0
    return float(np.quantile(held_out_counts, 1 - _FALSE_ALARM_RATE, method="higher"))


def _required(labelled: np.ndarray, unlabelled: np.ndarray) -> np.ndarray:
    """The columns that hardly a labelled row lacks, or that unlabelled rows lack far more often than chance explains.

    Both arguments say which cells are missing.
    """
    counts, unlabelled_counts = labelled.sum(0), unlabelled.sum(0)
    expected = (counts + 1) / (len(labelled) + 1) * len(unlabelled)
    p_value = betabinom.sf(unlabelled_counts - 1, len(unlabelled), counts + 1, len(labelled) - counts + 1)
    return (counts < _MIN_MISSING) | ((p_value < _SIGNIFICANCE) & (unlabelled_counts > 2 * expected))


def _margins(z: np.ndarray, groups: np.ndarray, trends: np.ndarray, unlabelled: np.ndarray) -> np.ndarray:
    """How far a row may lie beyond each end of each column's labelled range without a caution. Shape: (2, columns).

    With n independent labels, one row in n / 2 lies outside a column's range by chance. Leaving out each labelled
    row in turn shows how far. An end that more unlabelled rows pass than chance explains gets no margin. Few
    `groups` let many rows pass by chance. If only that explains them, the margin is limited by `_checked_margins`.
    """
    checked, z = _checked_margins(z, groups, trends), np.unique(z, axis=0)  # a row is left out with its copies
    if len(z) < 3:
        return np.zeros((2, z.shape[1]))
    ordered, count, ranges = np.sort(z, axis=0), len(z), np.ptp(z, axis=0)
    excess = np.zeros(count)  # how far each row lies outside the others' range, as a share of that range
    is_only_exception = np.zeros(count, bool)  # rows without which some column would be constant
    for rows, gap, others_range in (
        (z.argmin(0), ordered[1] - ordered[0], ordered[-1] - ordered[1]),
        (z.argmax(0), ordered[-1] - ordered[-2], ordered[-2] - ordered[0]),
    ):
        np.maximum.at(excess, rows, np.divide(gap, others_range, out=np.zeros(len(gap)), where=others_range > 0))
        is_only_exception[rows[(others_range == 0) & (gap > 0)]] = True
    independent = min(count, groups.max() + 1)
    min_share = np.clip(_MARGIN_LABELS / independent, *_MARGIN_LIMITS)
    share = max(np.quantile(excess, 1 - _FALSE_ALARM_RATE, method="higher"), min_share)
    # In a sparse table, a new value in a constant column is nothing unusual.
    constant_margin = 0 if is_only_exception.mean() <= _FALSE_ALARM_RATE else np.inf
    margins = np.where(ranges > 0, share * ranges, constant_margin)
    if not len(unlabelled):
        return np.stack([margins, margins])

    passing = np.stack([(unlabelled < ordered[0]).sum(0), (unlabelled > ordered[-1]).sum(0)])
    bonferroni = _SIGNIFICANCE / max(passing.size, 1)
    of_groups, of_rows = betabinom.isf(bonferroni, len(unlabelled), 1, [independent, count])  # that pass by chance
    return np.select([passing > of_groups, passing > of_rows], [0, np.minimum(margins, checked)], margins)


def _checked_margins(z: np.ndarray, groups: np.ndarray, trends: np.ndarray) -> np.ndarray:
    """How far along each column the label moves about as much as it does for any held-out group. Shape: (columns,)."""
    if not groups.max():
        return np.full(z.shape[1], np.inf)
    extremes = [np.sort(pd.DataFrame(sign * z).groupby(groups).max(), axis=0) for sign in (-1, 1)]
    largest_shift = np.max([(each[-1] - each[-2]) * trends for each in extremes], initial=0)
    return np.divide(_CHECKED_FACTOR * largest_shift, trends, out=np.full(len(trends), np.inf), where=trends > 0)


def _highest(scores: np.ndarray) -> np.ndarray:
    """For each row, the column of its highest score, or −1 if none is above 0."""
    return np.c_[np.zeros(len(scores)), scores].argmax(1) - 1
