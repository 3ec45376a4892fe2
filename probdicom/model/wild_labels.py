"""Whether some labels are wild: a Bayes factor between a heavy tail and a contaminated likelihood.

Sets of suspects are proposed first. Each set is then scored as mistakes among regular labels, and must beat every
likelihood that takes all the labels as they are. `trials.py` defines the score.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from probdicom.columns.coordinates import Points
from probdicom.labels.candidates import Candidates
from probdicom.labels.contaminated import MAX_WILD_SHARE, MIN_SLIP_FACTOR, outlying_values
from probdicom.labels.likelihood import Likelihood
from probdicom.labels.observations import Observations
from probdicom.model.quick_regression import QuickRegression
from probdicom.model.trials import MAX_ROWS, NO_WEIGHT, Trial, rounding_intervals, try_each

_EVIDENCE_FOR_WILD_LABELS = 5.0  # in nats for all labels: a Bayes factor of 150, which is very strong evidence
_MIN_ONES_FOR_BINARY = 20  # counts with a long tail would have shown a 2 or a 3 beside so many ones
_SLIP_FACTORS = (1e-3, 1e-2, 1e2, 1e3)  # by which a lost decimal point or a wrong metric unit changes a label
_LOG_FACTOR_SCALE = 3.0  # of the logistic distribution of the log of any other mistake's size


def suspected_values(regular: Sequence[Likelihood], points: Points, labels: Observations) -> list[np.ndarray]:
    """Sets of values that might be wild under the `regular` likelihoods. A limit is never among them."""
    proposed = [*outlying_values(labels.y, regular[0].masses), *_slips_of_scale(regular, points, labels)]
    distinct = dict.fromkeys(tuple(np.unique(values)) for values in proposed)
    return [np.array(values) for values in distinct if not labels.side[np.isin(labels.y, values)].any()]


def contaminated_trials(
    candidates: Candidates,
    suspects: Sequence[np.ndarray],
    labels: Observations,
    points: Points,
    sample: Observations,
    regular: Sequence[Trial],
) -> list[Trial]:
    """The trials that take the likeliest set of `suspects` for wild labels, or none if no set is likely enough.

    `sample` holds some of the `labels`, `points` their rows, and `regular` the trials on them with no wild label.
    """
    family = [trial.likelihood for trial in regular]
    # Labels that are not wild may still mislead a least-squares fit, so a heavy tail gets the robust fits too.
    robust = [trial for values in suspects for trial in try_each(family, points, sample, np.isin(sample.y, values))]
    # A hurdle's sizes are fitted to the labels that it is scored on, so they would explain any suspect away.
    rivals = robust if family[0].masses else [*regular, *robust]
    to_beat = -np.inf if candidates.likelihood == "contaminated" else _evidence(rivals, sample)
    contaminated = [try_each(candidates.contaminated(labels, values), points, sample) for values in suspects]
    evidence = [_evidence(each, sample) - _evidence_needed(each[0].likelihood, labels.y) for each in contaminated]
    return contaminated[int(np.argmax(evidence))] if max(evidence) > to_beat else []


def _slips_of_scale(regular: Sequence[Likelihood], points: Points, labels: Observations) -> Iterator[np.ndarray]:
    """The positive labels, if any, that are off their predictions by a far larger factor than all others are.

    Among skewed labels, one that is 100 times too large may still lie within the range of the rest. Skewed labels also
    come close to 0 by themselves, so the labels that are too large also make a set of their own.
    """
    positive = np.random.default_rng(0).permutation(np.flatnonzero((labels.y > 0) & (labels.side == 0)))
    if len(regular) == 1 or labels.y.min() < 0 or len(positive) <= 10:
        return
    log_ratios = np.zeros(len(labels.y))
    for rows in np.array_split(positive, 1 + len(positive) // MAX_ROWS):
        log_ratios[rows] = _log_ratios_to_predictions(points.take(rows), labels.take(rows))
        if not (np.abs(log_ratios) > np.log(MIN_SLIP_FACTOR)).any():
            return
    for sizes in np.abs(log_ratios), log_ratios:
        is_slip = sizes > np.log(MIN_SLIP_FACTOR)
        if 0 < is_slip.sum() <= MAX_WILD_SHARE * len(positive):
            yield labels.y[is_slip]


def _log_ratios_to_predictions(points: Points, labels: Observations) -> np.ndarray:
    """log(label / its prediction from the others), for positive labels. A second fit ignores the first's outliers."""
    log_y, ignored = np.log(labels.y), np.full(len(labels.y), False)
    for _ in range(2):
        weight, y = np.where(ignored, NO_WEIGHT, labels.weight), np.where(ignored, np.median(log_y), log_y)
        predicted, _ = QuickRegression(points, Observations(y, labels.side, weight)).leave_one_out(y[:, None])
        log_ratios = log_y - predicted[:, 0]
        if not (ignored := np.abs(log_ratios) > np.log(MIN_SLIP_FACTOR)).any():
            break
    return log_ratios


def _evidence(trials: Sequence[Trial], labels: Observations) -> float:
    """The total log score of the best of some `trials`, which take the same labels for wild ones."""
    weight, is_wild = labels.weight / labels.weight.mean(), trials[0].likelihood.is_wild(labels.y)
    regular_weight = weight * ~is_wild
    totals = [_heavy_tailed_scores(trial, regular_weight) @ regular_weight for trial in trials]
    if not is_wild.any():
        return max(totals)

    # The wild labels are all slips by one factor, or else each is unrelated to its row.
    best, wild_weight = trials[int(np.argmax(totals))], weight * is_wild
    unslipped = (best._replace(intervals=best.intervals / np.where(is_wild, factor, 1)) for factor in _SLIP_FACTORS)
    as_slips = [_heavy_tailed_scores(trial, regular_weight) @ wild_weight for trial in unslipped]
    as_unrelated = _unrelated_scores(labels, is_wild) @ weight[is_wild]
    score_of_values = np.logaddexp(logsumexp(as_slips, b=1 / len(as_slips)), as_unrelated) - np.log(2)
    share = wild_weight.sum() / weight.sum()
    score_of_rows = wild_weight.sum() * np.log(share) + regular_weight.sum() * np.log1p(-share)
    return max(totals) + score_of_rows + score_of_values + _evidence_of_repeats(labels, is_wild, best.likelihood)


def _evidence_of_repeats(labels: Observations, is_wild: np.ndarray, likelihood: Likelihood) -> float:
    """The log Bayes factor from repeats among wild labels. A code repeats; a true label only as often as others do."""
    others = labels.y[likelihood.is_exact(labels) & ~np.isin(labels.y, likelihood.masses)]
    repeat_chance = (len(others) - len(np.unique(others)) + 1) / (len(others) + 1)
    return -float(is_wild.sum() - len(np.unique(labels.y[is_wild]))) * np.log(repeat_chance)


def _heavy_tailed_scores(trial: Trial, weight: np.ndarray) -> np.ndarray:
    """Each label's score under the heaviest tails that real labels have, so that no such tail is called wild.

    On the label's own scale these reach the Cauchy distribution. After a logarithm, a logistic tail is a power law.
    """
    if trial.likelihood.is_linear:
        return trial.scores((expit, _student_4, _student_2, _cauchy), weight)
    return trial.scores([expit], weight, each_side=True)


def _unrelated_scores(labels: Observations, is_wild: np.ndarray) -> np.ndarray:
    """The log probability of each wild label's value, if it may be off by any order of magnitude.

    That holds for its distance from the other labels. If none of those is negative, it may hold for its ratio instead.
    """
    regular, intervals = labels.y[~is_wild], rounding_intervals(labels)[:, is_wild]
    log_sizes = [np.arcsinh((intervals - np.median(regular)) / np.ptp(regular))]
    if regular.min() >= 0 and regular.max() > 0:
        log_sizes.append(np.log((intervals / np.median(regular[regular > 0])).clip(1e-300)))
    low, high = np.stack(log_sizes, 1) / _LOG_FACTOR_SCALE
    log_masses = log_expit(high) + log_expit(-low) + np.log(-np.expm1(low - high).clip(max=-1e-300))
    return logsumexp(log_masses, 0, b=1 / len(log_sizes))


def _evidence_needed(contaminated: Likelihood, y: np.ndarray) -> float:
    """The gain in total log score that it takes to call these labels wild.

    Beside a mass, the other labels are often too few to rule out a heavy tail. There, labels that lie many times the
    others' range away need only score better as wild ones. If all others are 0 or 1, such labels are always wild.
    """
    is_wild = contaminated.is_wild(y)
    regular = y[~is_wild]
    is_far = np.abs(y[is_wild] - np.median(regular)).min() > MIN_SLIP_FACTOR * np.ptp(regular)
    is_binary = np.isin(regular, contaminated.masses).all()
    if is_binary and (is_far or (regular != 0).sum() >= _MIN_ONES_FOR_BINARY):
        return -np.inf
    return 0.0 if contaminated.masses and is_far else _EVIDENCE_FOR_WILD_LABELS


# Distribution functions in closed form, which are far quicker than SciPy's.


def _student_4(x: np.ndarray) -> np.ndarray:
    lower = _student_2(x / np.sqrt(2))
    return lower**2 * (3 - 2 * lower)


def _student_2(x: np.ndarray) -> np.ndarray:
    return np.sin(np.arctan2(np.sqrt(2), -x) / 2) ** 2


def _cauchy(x: np.ndarray) -> np.ndarray:
    return np.arctan2(1, -x) / np.pi
