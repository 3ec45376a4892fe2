import numpy as np
import pytest
from scipy.stats import halfnorm

from probdicom.consensus.priors import SharedErrors
from probdicom.estimator.held_out import Residuals
from probdicom.estimator.joining import Consensus
from probdicom.views.readings import Readings


def readings(views, doubts=None):
    return Readings(views[None], views[:, :0] if doubts is None else doubts, views[:, :0])


def weights(errors):
    y = np.random.default_rng(1).normal(size=len(errors))
    consensus, _ = Consensus.fit(SharedErrors(), readings(y[:, None] + errors), y, np.arange(len(y)) % 2)
    return consensus(readings(np.eye(errors.shape[1]))).mean


def test_the_consensus_is_generalised_least_squares():
    covariance = np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 2]])
    errors = np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance / 100, 30_000)
    exact = np.linalg.solve(covariance, np.ones(3))
    np.testing.assert_allclose(weights(errors), exact / exact.sum(), atol=0.015)


def test_a_view_that_only_magnifies_anothers_error_gets_no_weight():
    np.testing.assert_allclose(weights(np.random.default_rng(0).normal(size=(1000, 1)) * [1, 3]), [1, 0], atol=1e-3)


def test_the_spread_follows_the_error_and_the_intervals_cover_easy_and_hard_rows():
    random = np.random.default_rng(0)
    truth, noise = random.normal(size=6000), random.lognormal(-1, 0.7, 6000)
    y = truth + noise * random.normal(size=6000)
    known, new, fold = slice(1000), slice(1000, None), np.arange(1000) % 5
    every = readings(np.c_[truth, truth], 7 * noise[:, None])  # the right shape of doubt, in the wrong size

    consensus, held_out = Consensus.fit(SharedErrors(), every.take(known), y[known], fold)
    label = consensus(every.take(new))
    mean, std = label.mean.numpy(), label.stddev.numpy()
    assert np.median(std / noise[new]) == pytest.approx(1, abs=0.07)
    parts = y[known], held_out.mean.numpy(), held_out.stddev.numpy()
    covered = np.abs(y[new] - mean) < std * Residuals(
        fold, np.arange(1000), fold, *(part[:, None] for part in parts)
    ).multiplier(0.9)
    for rows in noise[new] < 0.2, noise[new] > 0.7:
        assert covered[rows].mean() == pytest.approx(0.9, abs=0.04)


def test_the_conformal_bound_is_the_right_order_statistic():
    errors = np.random.default_rng(0).permutation(np.arange(1.0, 20))[:, None]
    residuals = Residuals(np.arange(19), np.arange(19), np.arange(19) % 5, errors, 0 * errors, 1 + 0 * errors)
    assert [residuals.multiplier(level)[0] for level in (0.5, 0.9, 0.95)] == [10, 18, 19]
    with pytest.raises(ValueError, match="96 % interval needs 24 held-out labels, and there are 19"):
        residuals.multiplier(0.96)
    with pytest.raises(ValueError, match="between 0 and 1"):
        residuals.multiplier(90)


@pytest.mark.parametrize("shared", [0, 0.9, 1])
def test_intervals_hold_for_a_new_group_however_much_its_rows_err_together(shared):
    random, group, coverages = np.random.default_rng(0), np.arange(200) // 20, []
    for _ in range(500):
        errors = shared**0.5 * random.normal(size=(10, 1))[group] + (1 - shared) ** 0.5 * random.normal(size=(200, 1))
        residuals = Residuals(np.arange(200), group, group % 5, errors, 0 * errors, 1 + 0 * errors)
        coverages.append(halfnorm.cdf(residuals.multiplier(0.9)))
    assert 0.895 < np.mean(coverages) < 0.925
    with pytest.warns(UserWarning, match="only with 99 groups of labels, and there are 10"):
        residuals.multiplier(0.99)
