"""Means, totals and counts over a fitted table, whole or by group: its labels as they are, and other rows estimated.

A value of the user's `by` is called a domain here, as in survey sampling. "Group" means rows held out together.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, exprel, logit, ndtri, stdtrit

from probdicom.analysis.exceedance import Chances, Recalibration, cluster_design_effect
from probdicom.analysis.fill import chance_above
from probdicom.analysis.prediction_powered import ENOUGH_LABELS, Means, Rows, half_corrected, unlabelled_means
from probdicom.analysis.shared_extrapolation import SharedExtrapolation
from probdicom.labels.observations import Bounds
from probdicom.model.latent import Latent
from probdicom.model.residuals import Residuals
from probdicom.model.shift import were_tempered
from probdicom.model.target import TargetModel
from probdicom.numerics import loc_and_scale

NO_PROMISE = "no promise"
_MANY_NOVEL = 0.2  # of a domain's weight; fewer are outliers, which the labels have too
_MAX_SINGLETON_ALLOWANCE = 0.5  # so that a domain made of novel rows is always named
# No label can show how wrong the views are beyond a limit. They are taken to err by this share of how far they go.
CENSORED_ERROR_SHARE = 0.3
_CENSORED_LOGIT_ERROR = 1.5  # likewise for a chance beyond a limit; it is the prior deviation of a count's intercept
# A mean of skewed labels is mostly too low, with too low a standard error besides. So its margin on the long side
# grows by an exponential, whose curvature matches the Cornish–Fisher expansion of Student's statistic at this factor.
# The other margin stays: shrinking it as the expansion would only moved the misses there.
_SKEW_FACTOR = 2 / 3
_MAX_SKEWNESS = 0.6  # of a mean; the expansion fails beyond it
_ONE_DEVIATION = 0.683  # the level of an interval that reaches one deviation to each side


class CensoredErrors(NamedTuple):
    """How far the means that stand in for censored labels may be off. Both are (rows,), and 0 for any other row."""

    systematic: np.ndarray  # the model's error beyond the limits, which no number of rows averages out
    independent: np.ndarray


class Exceedance(NamedTuple):
    """The chances of being above one limit."""

    of_rows: np.ndarray  # (rows,): 0 or 1 wherever a label settles it
    held_out: np.ndarray  # (held-out labels,): as the model gave them without that label
    is_open: np.ndarray  # (rows,): whether a row may lie on either side, for all that labels and bounds say

    @classmethod
    def of(
        cls, model: TargetModel, table: pd.DataFrame, y: np.ndarray, limit: float, of_unlabelled: np.ndarray
    ) -> "Exceedance":
        of_rows, is_unlabelled = (y > limit).astype(float), np.isnan(y)
        of_rows[is_unlabelled] = of_unlabelled
        if len(rows := model.labelled[model.labels.side != 0]):
            of_rows[rows] = chance_above(model.predict_labelled(table, rows), limit, model.labels_at(rows))
        lowest, highest = model.likelihood.bounds
        bounds_settle = not lowest <= limit < highest and not model.likelihood.is_wild(model.labels.y).any()
        is_open = (is_unlabelled & (not bounds_settle)) | ((of_rows > 0) & (of_rows < 1))
        return cls(
            of_rows, chance_above(model.predictive(Latent.held_out(model.calibration.residuals)), limit), is_open
        )


@dataclass(frozen=True)
class Population:
    """All that an estimate needs of one target's model and of its table, in the label's units."""

    y: np.ndarray  # (rows,): NaN in the unlabelled rows, and a mean in place of each censored label
    censored_errors: CensoredErrors
    residuals: Residuals
    predicted: np.ndarray  # (unlabelled rows,), like the next three
    std: np.ndarray
    skewness: np.ndarray
    is_novel: np.ndarray
    singleton_share: float = 0.0  # of the labels: those alone in a category, which were novel when held out
    forward: bool = False  # whether the unlabelled rows come after the labels in time
    bounds: Bounds = (-np.inf, np.inf)
    wild: dict[int, float] = field(default_factory=dict)  # the row of each wild label, and what the model expects there
    exceedance: Exceedance | None = None  # if the rows above a limit are to be counted
    selected: bool = False  # whether the labels seem chosen for their values, as by a search for the best rows
    extrapolation: SharedExtrapolation = field(default_factory=SharedExtrapolation)

    @classmethod
    def of(
        cls, model: TargetModel, table: pd.DataFrame, y: np.ndarray, verbose: bool, limit: float | None = None
    ) -> "Population":
        """`table` and `y` are the fitted ones."""
        if not np.ptp(model.labels.y) and np.isnan(y).any():
            raise ValueError(
                f"Every label is {model.labels.y[0]:g}, so they cannot show how far the other rows differ from that. "
                "Label more rows."
            )
        unlabelled = table.iloc[np.isnan(y)]
        (predicted, std, skewness, chances), is_novel, singleton_share = np.empty((4, 0)), np.empty(0, bool), 0.0
        extrapolation = SharedExtrapolation()
        if len(unlabelled):
            predictive = model.predict(unlabelled, verbose)
            (predicted, std), skewness = predictive.moments(), predictive.skewness()
            chances = chances if limit is None else chance_above(predictive, limit)
            scores = model.latent.novelty_scores(unlabelled, verbose)
            is_novel, extrapolation = scores.is_novel, SharedExtrapolation.of(model.latent, unlabelled, scores)
            codes = pd.DataFrame(model.latent.schema.points(table.iloc[~np.isnan(y)]).codes)
            singleton_share = np.any([~codes[column].duplicated(keep=False) for column in codes], 0).mean()
        exceedance = None if limit is None else Exceedance.of(model, table, y, limit, chances)
        y, censored_errors = _with_censored_means(model, table, y)
        residuals, forward = model.in_label_units(model.calibration.residuals), model.calibration.forward
        wild = model.labelled[model.likelihood.is_wild(model.labels.y)]
        expected = dict(zip(wild.tolist(), model.predict_labelled(table, wild).moments()[0], strict=True))
        return cls(
            y,
            censored_errors,
            residuals,
            predicted,
            std,
            skewness,
            is_novel,
            singleton_share,
            forward,
            model.likelihood.bounds,
            expected,
            exceedance,
            model.calibration.selected,
            extrapolation,
        )

    def estimates(self, by: pd.Index | None, level: float, weight: np.ndarray) -> pd.DataFrame:
        """A row for each value of `by`, which has an entry for each row of the table; or else one row, "all".

        Wild labels count as they were written. A note says so wherever the mean would differ without them.
        """
        if not self.wild:
            return self._estimates(by, level, weight)
        rows, y = list(self.wild), self.y.copy()
        # The bounds are those of the other labels, so they do not hold at an end that a wild label passes.
        lowest = self.bounds[0] if y[rows].min() >= self.bounds[0] else -np.inf
        highest = self.bounds[1] if y[rows].max() <= self.bounds[1] else np.inf
        found = replace(self, bounds=(lowest, highest))._estimates(by, level, weight)
        y[rows] = list(self.wild.values())
        without, notes = replace(self, y=y, exceedance=None)._estimates(by, level, weight), []
        for note, as_written, (mean, lower, upper) in zip(
            found["note"], found["mean"], without[["mean", "lower", "upper"]].to_numpy(), strict=True
        ):
            is_moved = abs(as_written - mean) > (upper - lower) / 4  # by half of that margin
            moved = f"counts wild labels as written: without them the mean is {mean:.4g} ({lower:.4g} to {upper:.4g})"
            notes.append("; ".join(filter(None, [note, moved if is_moved else ""])))
        return found.assign(note=notes)

    def _estimates(self, by: pd.Index | None, level: float, weight: np.ndarray) -> pd.DataFrame:
        domain, names = (np.zeros(len(self.y), int), pd.Index(["all"])) if by is None else _domains(by)
        unlabelled, censored = np.isnan(self.y), sum(self.censored_errors) > 0

        def total_of(values: np.ndarray | float) -> np.ndarray:
            return np.bincount(domain, weight * values, len(names))

        unlabelled_weight = total_of(unlabelled)
        means, from_labels_alone = self._unlabelled_means(domain, len(names), weight)
        total = total_of(np.nan_to_num(self.y)) + unlabelled_weight * means.loc
        unchecked_std = np.hypot(  # of the errors that no held-out label can show
            self._censoring_std(domain, weight, unlabelled_weight),
            self.extrapolation.std_of_totals(self.std, weight[unlabelled], domain[unlabelled], len(names)),
        )
        margin = np.hypot(
            unlabelled_weight * means.scale * stdtrit(means.freedom, (1 + level) / 2),
            unchecked_std * ndtri((1 + level) / 2),
        )
        # What is not known exactly lies within the bounds, whatever a symmetric interval says.
        exact, inexact_weight = total_of(np.where(unlabelled | censored, 0, self.y)), total_of(unlabelled | censored)
        least, most = (exact + inexact_weight * np.where(inexact_weight > 0, bound, 0) for bound in self.bounds)
        asymmetry = self._skewness(domain, len(names), weight, means.scale) * _SKEW_FACTOR * ndtri((1 + level) / 2)
        below, above = (margin * exprel(sign * asymmetry).clip(1) for sign in (-1, 1))
        totals = np.clip([total, total - below, total + above], least, most)

        size = np.where(total_of(1) > 0, total_of(1), np.nan)
        labels, limits = (np.bincount(domain[rows], minlength=len(names)) for rows in (~unlabelled, censored))
        novel_share = np.bincount(domain[unlabelled], weight[unlabelled] * self.is_novel, len(names)) / size
        notes = []
        for index in range(len(names)):
            parts = []
            if unlabelled_weight[index] > 0:
                parts += self._warnings(novel_share[index], from_labels_alone[index])
                if len(names) > 1 and means.units[index] < ENOUGH_LABELS:
                    parts.append(_borrowing(labels[index], means.units[index]))
            if limits[index]:
                parts.append(f"rests on the model: {limits[index]:,} of its labels gave only a limit")
            notes.append("; ".join(parts))
        columns = {"rows": np.bincount(domain), "labels": labels}
        columns |= zip(("mean", "lower", "upper"), np.clip(totals / size, *self.bounds), strict=True)
        columns |= zip(("total", "total_lower", "total_upper"), totals, strict=True)
        if self.exceedance is not None:
            counts = self._counts_above(self.exceedance, domain, level, weight, from_labels_alone)
            for name, values in ("share_above", (counts / size).clip(0, 1)), ("count_above", counts):
                columns |= zip((name, f"{name}_lower", f"{name}_upper"), values, strict=True)
        return pd.DataFrame(columns | {"note": notes}, names)

    def _counts_above(
        self, above: Exceedance, domain: np.ndarray, level: float, weight: np.ndarray, from_labels_alone: np.ndarray
    ) -> np.ndarray:
        """The weight of each domain's rows above the limit: its median, and its interval. Shape: (3, domains)."""
        outcomes = [above.of_rows[self.residuals.rows]]
        if above.is_open[self.residuals.rows].any():  # censored labels, which cannot check the chances that they got
            outcomes += [expit(logit(outcomes[0]) + sign * _CENSORED_LOGIT_ERROR) for sign in (-1, 1)]
        if self.selected:  # as in `half_corrected`: outcomes that equal their chances leave those uncorrected
            outcomes.append(above.held_out)
        open_in = _split(above.is_open & (weight > 0), domain)
        each = [self._count_draws(above, is_above, domain, weight, open_in, from_labels_alone) for is_above in outcomes]

        counts = np.tile(np.bincount(domain, weight * above.of_rows * ~above.is_open, len(from_labels_alone)), (3, 1))
        for (index, rows), *draws in zip(open_in.items(), *each, strict=True):
            quantiles = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2], method="inverted_cdf")
            counts[:, index] += quantiles.round() if (weight[rows] == 1).all() else quantiles
        return counts

    def _count_draws(
        self,
        above: Exceedance,
        is_above: np.ndarray,
        domain: np.ndarray,
        weight: np.ndarray,
        open_in: dict[int, np.ndarray],
        from_labels_alone: np.ndarray,
    ) -> Iterator[np.ndarray]:
        """Draws of the weight above the limit among each domain's open rows. `is_above` is of the held-out labels."""
        random, domains, held_out = np.random.default_rng(0), len(from_labels_alone), self.residuals
        labels = Chances(above.held_out, weight[held_out.rows] * held_out.shift_weight)
        counted = np.flatnonzero(labels.weight > 0)
        # Few labels may be above the limit, so it is the errors themselves that show how far a group's rows err alike.
        design_effect = cluster_design_effect(held_out.standardised_errors, held_out.group)
        whole = Recalibration.of_table(labels.take(counted), is_above[counted], design_effect, random)

        labels_in, known_in = _split(counted, domain[held_out.rows]), _split(~np.isnan(self.y) & (weight > 0), domain)
        unlabelled = np.isnan(self.y)
        shared_std = self.extrapolation.std_of_counts(
            above.of_rows[unlabelled], weight[unlabelled], domain[unlabelled], domains
        )
        for index, rows in open_in.items():
            chances, recalibration = Chances(above.of_rows[rows], weight[rows]), whole
            if from_labels_alone[index]:
                known = known_in.get(index, rows[:0])
                recalibration = Recalibration.without_model(weight[known], above.of_rows[known], random)
                chances = chances._replace(chance=np.full(len(rows), 0.5))
            elif domains > 1:
                own = labels_in.get(index, rows[:0])
                recalibration = whole.of_domain(labels.take(own), is_above[own], design_effect, random)
            draws = recalibration.weight_above(chances, design_effect, random)
            if shared_std[index]:
                draws = random.normal(draws, shared_std[index]).clip(0, weight[rows].sum())
            yield draws

    def _skewness(self, domain: np.ndarray, domains: int, weight: np.ndarray, std: np.ndarray) -> np.ndarray:
        """The skewness of the error in each domain's mean, whose standard error is `std`.

        It comes from the model, since a sample that happens to lack its large values also understates its own skew.
        """
        unlabelled = np.isnan(self.y)
        domain, weight, unit = domain[unlabelled], weight[unlabelled], self.std.max(initial=1e-300)

        def mean_of(values: np.ndarray) -> np.ndarray:
            return np.bincount(domain, weight * values, domains) / np.bincount(domain, weight, domains).clip(1e-300)

        variance, third_moment = mean_of((self.std / unit) ** 2), mean_of(self.skewness * (self.std / unit) ** 3)
        # A mean of n labels has 1 / √n of their deviation, and of their skewness.
        return (third_moment * std / unit / (variance**2).clip(1e-300)).clip(-_MAX_SKEWNESS, _MAX_SKEWNESS)

    def _censoring_std(self, domain: np.ndarray, weight: np.ndarray, unlabelled_weight: np.ndarray) -> np.ndarray:
        """The deviation that censored labels add to each domain's total.

        The labels correct the other rows' predictions, so their systematic error counts for those rows too.
        """
        (systematic, independent), labelled = self.censored_errors, ~np.isnan(self.y)
        per_label = (np.bincount(domain, systematic) + systematic[labelled].mean()) / (
            np.bincount(domain, labelled) + 1
        )
        together = np.bincount(domain, weight * systematic) + unlabelled_weight * per_label
        return np.sqrt(together**2 + np.bincount(domain, (weight * independent) ** 2))

    def _unlabelled_means(self, domain: np.ndarray, domains: int, weight: np.ndarray) -> tuple[Means, np.ndarray]:
        """The mean of each domain's unlabelled rows, and which of those means rest on the labels alone."""
        held_out, is_unlabelled = self.residuals, np.isnan(self.y)
        loc, scale = loc_and_scale(held_out.observed)
        y = (self.y - loc) / scale

        def standardised(predicted: np.ndarray, std: np.ndarray, weight: np.ndarray, domain: np.ndarray) -> Rows:
            return Rows(*(column[weight > 0] for column in ((predicted - loc) / scale, std / scale, weight, domain)))

        label_weight = weight[held_out.rows] * held_out.shift_weight
        group = held_out.group[label_weight > 0]
        if len(np.unique(group)) < 2:
            raise ValueError("An estimate needs two labelled rows, or groups of them, whose weight is above 0.")
        labels = standardised(held_out.predicted, held_out.std, label_weight, domain[held_out.rows])
        unlabelled = standardised(self.predicted, self.std, weight[is_unlabelled], domain[is_unlabelled])
        means = unlabelled_means(y[held_out.rows[label_weight > 0]], labels, group, unlabelled, domains)

        if self.selected:
            return _in_label_units(half_corrected(means, unlabelled), loc, scale), np.full(domains, False)

        # If each domain is one group, its held-out errors are those of a model that had not seen it, but the fitted
        # model has. Those errors cannot correct it.
        alone = (means.units.max() == 1) & (np.bincount(labels.domain, minlength=domains) > 1)
        # The paper's methods hold out so few labels that all of them, without the model, may say more.
        few_held_out = len(held_out.rows) < (~is_unlabelled).sum()
        labels_may_win = few_held_out and len(set(group)) == len(group) and not np.ptp(held_out.shift_weight)
        if alone.any() or labels_may_win:
            rows = np.flatnonzero(~is_unlabelled & (weight > 0))
            labels = Rows.without_model(weight[rows], domain[rows])
            unlabelled = Rows.without_model(unlabelled.weight, unlabelled.domain)
            classical = unlabelled_means(y[rows], labels, rows, unlabelled, domains)
            show_no_error = not np.ptp(held_out.observed)  # as when the few that were held out are all 0
            alone |= labels_may_win & (show_no_error | (classical.scale < means.scale))
            means = Means(*np.where(alone, classical, means))
        return _in_label_units(means, loc, scale), alone

    def _warnings(self, novel_share: float, from_labels_alone: bool) -> list[str]:
        notes = []
        if novel_share > _MANY_NOVEL + min(self.singleton_share, _MAX_SINGLETON_ALLOWANCE):
            notes.append(f"{NO_PROMISE}: {novel_share:.0%} of it is blanks unlike the labelled rows")
        elif self.forward:
            notes.append(f"{NO_PROMISE}: the blanks come after the labels")
        elif self.selected:
            notes.append(f"{NO_PROMISE}: the labels seem chosen for their values")
        elif were_tempered(self.residuals.shift_weight):
            notes.append(f"{NO_PROMISE}: too few labels resemble the blanks")
        if from_labels_alone:
            one_by_one = len(self.residuals.rows) == self.residuals.group.max() + 1
            why = "too few were held out" if one_by_one else "they were all held out together"
            notes.append(f"from labels alone: {why}")
        return notes


def _in_label_units(means: Means, loc: np.ndarray, scale: np.ndarray) -> Means:
    return means._replace(loc=loc + scale * means.loc, scale=scale * means.scale)


def _split(chosen: np.ndarray, domain: np.ndarray) -> dict[int, np.ndarray]:
    """The positions that a mask or a list has `chosen`, for each domain that has any."""
    positions = np.arange(len(domain))[chosen]
    places = pd.Series(positions).groupby(domain[positions]).indices
    return {index: positions[each] for index, each in places.items()}


def _borrowing(labels: int, units: int) -> str:
    has = "no labels" if not labels else "few labels" if units == labels else "few independent held-out labels"
    return f"borrows from the other groups: it has {has}"


def _with_censored_means(model: TargetModel, table: pd.DataFrame, y: np.ndarray) -> tuple[np.ndarray, CensoredErrors]:
    """`y` with a predicted mean in place of each limit, and how far those may be off."""
    y, errors = y.copy(), CensoredErrors(*np.zeros((2, len(y))))
    if len(rows := model.labelled[model.labels.side != 0]):
        limits = model.labels_at(rows)
        y[rows], lower, upper = model.predict_labelled(table, rows).beyond(limits.y, limits.side, _ONE_DEVIATION).T
        errors.systematic[rows] = CENSORED_ERROR_SHARE * np.abs(y[rows] - limits.y)
        errors.independent[rows] = (upper - lower) / 2
    return y, errors


def _domains(by: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Each row's domain, and the domains' names in order. The rows with no value are a domain too."""
    levels = list(range(by.nlevels)) if by.nlevels > 1 else 0
    grouped = pd.Series(0, by).groupby(level=levels, dropna=False, observed=True)
    return grouped.ngroup().to_numpy(), grouped.size().index
