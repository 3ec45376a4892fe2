"""The mean of a table's blanks, from their predictions and a correction by held-out errors.

    mean = λ · mean of the blanks' predictions + mean of (label − λ · held-out prediction)

This is cross-prediction-powered inference, or survey sampling's regression estimator. λ is tuned as in PPI++: a useless
model gets 0, which leaves the mean of the labels. What is estimated is the mean of these very blanks, so their own
noise counts. Everything here is in deviations of the labels.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

ENOUGH_LABELS = 10  # for a part of the table to correct its own predictions
_BORROWED_FREEDOM = 10  # what the other parts' errors count for, in labels, toward a part's variance
_LEAST_EFFECT = 0.5  # of a part, over the noise: held-out errors hide what a model has half learned of it
# Skewed labels that lack their high values by chance give too low a mean, and too low a λ to repair it. This factor on
# the λ of least variance keeps at least three quarters of that λ's gain.
_MORE_TRUST = 1.5
_HALF_NORMAL = ndtri(0.5 + (np.arange(100)[:, None] + 0.5) / 200)
_TINY = 1e-24


class Rows(NamedTuple):
    """An entry per row."""

    predicted: np.ndarray
    std: np.ndarray
    weight: np.ndarray  # above 0; a label's includes how many blanks it stands for
    part: np.ndarray  # numbered from 0


class Means(NamedTuple):
    """An entry per part: the Student-t distribution of its blanks' weighted mean."""

    loc: np.ndarray
    scale: np.ndarray
    freedom: np.ndarray
    units: np.ndarray  # the part's labels, of which those that err together count as one


class _Sample:
    """Weighted means of labelled rows, part by part. A part's rows of one `group` are a unit."""

    def __init__(self, labels: Rows, group: np.ndarray, parts: int) -> None:
        self.part, self.parts = labels.part, parts
        self.share = _shares(labels, parts)
        self.unit, pairs = pd.factorize(group * parts + labels.part)
        self.unit_part, self.unit_share = pairs % parts, np.bincount(self.unit, self.share)
        self.units = np.bincount(self.unit_part, minlength=parts)
        self.count = _effective_count(self.unit_share, self.unit_part, parts)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.part, self.share * values, self.parts)

    def covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Between the means of `a` and `b`: the sandwich formula, in which a unit's own share is left out."""
        first, second = (np.bincount(self.unit, self.share * (each - self.mean(each)[self.part])) for each in (a, b))
        return np.bincount(self.unit_part, first * second / (1 - self.unit_share).clip(1e-9), self.parts)

    def errors(self, y: np.ndarray, predicted: np.ndarray) -> tuple[float, np.ndarray]:
        """λ, one for all parts, and y − λ · predicted."""
        along, own = (self.count**2 @ self.covariance(each, predicted) for each in (y, predicted))
        trust = float(np.clip(_MORE_TRUST * along / own, 0, 1)) if own > 1e-12 else 1.0
        return trust, y - trust * predicted


def blanks_means(y: np.ndarray, labels: Rows, group: np.ndarray, blanks: Rows, parts: int) -> Means:
    """`labels` has the held-out predictions of `y`. The errors of one `group` may be alike."""
    whole, sample = _Sample(labels._replace(part=0 * labels.part), group, 1), _Sample(labels, group, parts)
    share = _shares(blanks, parts)
    predicted = np.bincount(blanks.part, share * blanks.predicted, parts)
    # The blanks are taken to come in units of the labels' size.
    blank_units = (_effective_count(share, blanks.part, parts) * whole.count * np.square(whole.share).sum()).clip(1)

    trust, errors = sample.errors(y, labels.predicted)
    loc, freedom = trust * predicted + sample.mean(errors), (sample.count - 1).clip(1)
    noise = sample.count * sample.covariance(errors, errors)
    precision = 1 / (1 / sample.count.clip(1) + 1 / blank_units)
    if parts == 1:
        return Means(loc, np.sqrt(noise / precision), freedom, sample.units)

    spread = np.bincount(blanks.part, share * blanks.std**2, parts)
    spread = np.sqrt(np.where(spread > 0, spread, sample.mean(labels.std**2)).clip(_TINY))
    trust, errors = whole.errors(y, labels.predicted)
    common, spreads = whole.mean(errors), spread[labels.part]
    effect, doubt, usual_noise = _effects(sample, (errors - common) / spreads, 1 / spreads.mean())
    borrowed = (
        trust * predicted + common + spread * effect,
        spread**2 * (doubt + usual_noise / blank_units) + whole.covariance(errors, errors),
        np.full(parts, max(whole.count[0] - 1, 1)),
    )
    # A few skewed labels mostly understate their variance, so the model's spread for the part has a say in it.
    noise = (freedom * noise + _BORROWED_FREEDOM * usual_noise * spread**2) / (freedom + _BORROWED_FREEDOM)
    loc, variance, freedom = np.where(sample.units >= ENOUGH_LABELS, (loc, noise / precision, freedom), borrowed)
    return Means(loc, np.sqrt(variance), freedom, sample.units)


def _effects(sample: _Sample, errors: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray, float]:
    """For error = its part's effect + noise: each effect's posterior mean and variance, and the noise's variance.

    The effects' deviation has a half-normal prior of scale `reach`, and is summed out: an estimate would often be 0.
    Only parts with few labels inform it, since the model may have learned the others' effects.
    """
    count, mean = sample.count, sample.mean(errors)
    few = (sample.units < ENOUGH_LABELS) & (count > 0)
    within, freedom = (count * (count - 1)) @ sample.covariance(errors, errors), (count - 1).clip(0).sum()
    rough_noise = max((within + errors.var()) / (freedom + 1), _TINY)
    ratio = _LEAST_EFFECT**2 + (reach * _HALF_NORMAL) ** 2 / rough_noise  # (draws, 1): their variance over the noise's
    inflation, freedom = 1 + count * ratio, freedom + few.sum()
    noise = ((within + (count * mean**2 / inflation) @ few) / freedom).clip(_TINY)
    posterior = softmax(-0.5 * (np.log(inflation) @ few + freedom * np.log(noise)))
    effects = (1 - 1 / inflation) * mean
    doubt = posterior @ (noise[:, None] * ratio / inflation + np.square(effects - posterior @ effects))
    return posterior @ effects, doubt, float(posterior @ noise)


def _shares(rows: Rows, parts: int) -> np.ndarray:
    return rows.weight / np.bincount(rows.part, rows.weight, parts)[rows.part]


def _effective_count(shares: np.ndarray, part: np.ndarray, parts: int) -> np.ndarray:
    """Kish's: the number of equal shares whose mean would be as precise."""
    squares = np.bincount(part, shares**2, parts)
    return np.divide(1, squares, out=np.zeros(parts), where=squares > 0)
