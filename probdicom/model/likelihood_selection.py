"""The choice of a likelihood, by the held-out log score of `trials.py`: which labels are wild, and then the link."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from probdicom.columns.coordinates import Points
from probdicom.labels.candidates import Candidates
from probdicom.labels.dataset import Target
from probdicom.labels.observations import Observations
from probdicom.model.trials import MAX_ROWS, Trial, try_each
from probdicom.model.wild_labels import contaminated_trials, suspected_values
from probdicom.numerics import loc_and_scale

_CLEAR_GAIN = 2.0  # standard errors, by which a link must beat the labels as they are
_GAIN_TO_STRAIGHTEN = 1.5  # standard errors too; a link that is straightened by chance understates the largest means
_NEGLIGIBLE_GAIN = 0.03  # in nats for each label
_MAX_SUSPECTS = 20  # are added to the sample, so that a wild label among thousands is judged too


def select_likelihood(candidates: Candidates, points: Points, labels: Observations) -> Target:
    """The target with the best of the `candidates`, and a first guess at each label that is not exact.

    `points` are the labels' rows.
    """
    regular = candidates.regular(labels)
    suspects = suspected_values(regular, points, labels) if candidates.allows_wild(labels) else []
    if len(regular) == 1 and not suspects and regular[0].is_exact(labels).all():
        return Target(labels, regular[0], regular[0].to_latent(labels.y))

    shuffled = np.random.default_rng(0).permutation(len(labels.y))
    others = shuffled[MAX_ROWS:]
    rows = np.r_[
        shuffled[:MAX_ROWS], others[np.isin(labels.y[others], np.concatenate([[], *suspects]))][:_MAX_SUSPECTS]
    ]
    sample, sample_points = labels.take(rows), points.take(rows)
    trials = try_each(regular, sample_points, sample)
    if suspects:
        trials = contaminated_trials(candidates, suspects, labels, sample_points, sample, trials) or trials
    best = _best_link(trials, labels, sample)
    if straightened := candidates.straightened(best.likelihood, labels):
        both = try_each([best.likelihood, straightened], sample_points, sample)
        gains = np.diff(_link_scores(both, sample), axis=0)
        if gains.mean() > _GAIN_TO_STRAIGHTEN * gains.std() / np.sqrt(gains.size):
            best = both[1]
        elif gains.mean() < 0:  # the largest labels show no sign of levelling off, so the curve need not be gentle
            best = _best_link(trials, labels, sample, prefer_logarithm=True)

    # A row outside the sample gets the distribution of all labels.
    likelihood = best.likelihood
    latent = likelihood.to_latent(labels.y[~likelihood.is_wild(labels.y)])
    mean, std = (np.full(len(labels.y), value) for value in loc_and_scale(latent))
    mean[rows], std[rows] = best.mean, best.std
    return Target(labels, likelihood, likelihood.working_targets(labels, mean, std))


def _link_scores(trials: Sequence[Trial], sample: Observations) -> np.ndarray:
    """Each regular label's weighted score. A logistic error keeps one outlier from deciding. Shape: (trials, rows)."""
    is_regular = ~trials[0].likelihood.is_wild(sample.y)
    weight = sample.weight * is_regular / sample.weight[is_regular].mean()
    return np.array([trial.scores([expit], weight) * weight for trial in trials])[:, is_regular]


def _best_link(
    trials: Sequence[Trial], labels: Observations, sample: Observations, prefer_logarithm: bool = False
) -> Trial:
    """The simplest trial whose score is about the best: the identity, or else the gentlest curve.

    The real model also learns each row's spread, which the quick regression cannot. So a gentle link will do.
    """
    scores = _link_scores(trials, sample)
    y = labels.y[~trials[0].likelihood.is_wild(labels.y)]
    slopes = np.array([trial.likelihood.slope(y) for trial in trials])
    is_logarithm = np.ptp(slopes * y, axis=1) < 1e-9

    def gains_over(rival: int, standard_errors: float) -> np.ndarray:
        """Each trial's mean gain over the `rival`, or 0 where chance could explain it."""
        gains = scores - scores[rival]
        noise = standard_errors * gains.std(1) / np.sqrt(scores.shape[1])
        return np.where(gains.mean(1) > np.maximum(noise, _NEGLIGIBLE_GAIN), gains.mean(1), 0)

    # Censoring hides the labels that would tell links apart. Amounts that meet a limit are mostly log-normal,
    # and on labels that span less than a factor of 2 the logarithm is as good as a line.
    if (
        sample.side.any()
        and y.max() > 2 * y.min()
        and is_logarithm.any()
        and not gains_over(int(is_logarithm.argmax()), 1).any()
    ):
        return trials[int(is_logarithm.argmax())]
    gain = gains_over(0, _CLEAR_GAIN) if trials[0].likelihood.is_linear else scores.mean(1) - scores.mean(1).min()
    if not gain.any():
        return trials[0]
    about_the_best = gain >= gain.max() - min(_NEGLIGIBLE_GAIN, gain.max() / 10)
    curvature = np.where(is_logarithm & prefer_logarithm, 0, np.ptp(np.log(slopes), axis=1))
    return trials[int(np.where(about_the_best, curvature, np.inf).argmin())]
