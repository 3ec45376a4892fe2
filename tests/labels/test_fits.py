"""Labels that are bounded, skewed, censored, weighted, or on different rows for different targets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from held_out_errors import residuals
from scipy import integrate, stats
from sklearn.base import clone
from sklearn.linear_model import PoissonRegressor

import probdicom
from probdicom import DiCoMRegressor
from probdicom.consensus import HeavyTailed
from probdicom.labels.gaussian import Gaussian
from probdicom.labels.hurdle import Hurdle
from probdicom.labels.link import Link
from probdicom.labels.observations import Observations
from probdicom.model.calibration import Calibration
from probdicom.model.errors import ErrorDistribution
from probdicom.model.latent import Latent
from probdicom.model.other_targets import usable_values
from probdicom.model.predictive import Predictive

QUICK = {"effort": 0.1, "random_state": 0, "device": "cpu", "verbose": False}
NETWORKS = {"kappa_div": 0.1, "kappa_csc": 0.1, "max_epochs": 15, "learning_rate": 0.02, "validation_fraction": 0.3}
X = np.random.default_rng(0).normal(size=(700, 2))
NOISE = np.random.default_rng(1).normal(size=(3, 700))
KNOWN, NEW = np.arange(700) < 150, slice(150, None)
NORMAL_ERRORS = stats.norm.ppf(np.arange(1, 1000) / 1000)
COUNTS = np.floor(np.exp(3 + 2.5 * X[:, 0] + 0.4 * NOISE[0]))


def blanked(y):
    return np.where(KNOWN, y, np.nan)


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def networks(**settings):
    return DiCoMRegressor("dicom-n-2", random_state=0, device="cpu", verbose=False, **NETWORKS, **settings)


@pytest.fixture(scope="module")
def counts():
    return DiCoMRegressor(views=[PoissonRegressor()], **QUICK).fit(X, blanked(COUNTS))


def test_counts_get_lopsided_intervals_that_are_small_where_they_are(counts):
    mean, (lower, upper), truth = counts.predict(X[NEW]), counts.predict_interval(X[NEW]).T, COUNTS[NEW]
    assert lower.min() == 0
    assert np.median((upper - lower)[truth < 5]) < 5 < 1000 < np.median((upper - lower)[truth > 2000])
    assert np.median((upper - mean) / (mean - lower)) > 1.1
    assert 0.015 < np.mean(truth < lower) < 0.1
    assert 0.015 < np.mean(truth > upper) < 0.1
    np.testing.assert_array_equal(counts.held_out().observed, COUNTS[KNOWN])
    assert counts.held_out_rmse_ == pytest.approx(rmse(counts.held_out().predicted - COUNTS[KNOWN]))


def test_widening_keeps_the_mean_and_both_ends_of_the_interval():
    errors = ErrorDistribution.fit(NORMAL_ERRORS, np.arange(999), np.ones(999), centred=False)
    log_normal = Gaussian(Link((0, np.inf), knots=(1e-30, 1e30)), (0, np.inf))
    usual = Predictive(log_normal, np.empty((0, 2)), np.zeros(2), np.full(2, 0.5), errors)
    wider = usual.widened_about_its_mean(np.array([1.0, 8.0]))
    np.testing.assert_allclose(wider.moments()[0], np.exp(0.5**2 / 2), rtol=0.01)
    assert wider.scale[0] == 1 < wider.scale[1]
    assert (np.sign(wider.interval(0.9) - usual.interval(0.9)) == [-1, 1]).all()


def test_the_spread_of_amounts_need_not_vary_as_much_as_the_consensus_says():
    stated = np.exp(X[:, 0])
    mean = 10 + X[:, 1]
    y = np.r_[0, mean[1:] + 0.5 * NOISE[0, 1:]]
    mean[0] = 0
    mixture = Hurdle(bounds=(0, np.inf), reached=(0,)).fit_mixture(mean, stated, y, np.ones(700))
    low, high = mixture(np.full(2, 10.0), np.array([0.2, 4.0])).scale
    assert high < 3 * low  # the stated deviations differ twentyfold, and the true ones not at all


def test_a_users_view_learns_the_label_as_it_was_written(counts):
    alone = PoissonRegressor().fit(counts.encode(X[KNOWN]), COUNTS[KNOWN]).predict(counts.encode(X[NEW]))
    np.testing.assert_allclose(counts.predict_views(X[NEW])[:, -1], alone, rtol=1e-3)


def test_the_whole_distribution_agrees_with_the_intervals_and_holds_the_zeros(counts):
    rows = X[NEW][np.argsort(X[NEW, 0])[[60, 200, 400]]]
    label, bounds = counts.predictive(rows), counts.predict_interval(rows)
    np.testing.assert_allclose(label.icdf(np.array([[0.05], [0.95]])).T, bounds, atol=1e-5)
    np.testing.assert_allclose(label.cdf(bounds[:, 1]), 0.95, atol=1e-6)
    mean_of_quantiles = label.icdf((np.arange(2000)[:, None] + 0.5) / 2000).mean(0)
    np.testing.assert_allclose(counts.predict(rows), mean_of_quantiles, rtol=0.03)
    draws = label.sample([4000]).numpy()
    assert draws.min() == 0
    np.testing.assert_allclose(draws.mean(0), label.mean, rtol=0.1)
    assert (label.cdf(-1e-9) == 0).all()
    assert label.log_prob(-1.0).isinf().all()
    grid = np.linspace(1e-9, 1, 3000)[:, None] * bounds[:, 1]
    mass = integrate.trapezoid(label.log_prob(grid).exp(), grid, axis=0) + label.log_prob(0.0).exp().numpy()
    np.testing.assert_allclose(mass, 0.95, atol=0.005)


def test_the_mean_is_a_log_normals_until_the_spread_would_blow_it_up():
    likelihood, errors = Gaussian(Link(poles=(0, np.inf), knots=(1e-9, 1e6))), NORMAL_ERRORS
    latent = 3 + 2.5 * np.random.default_rng(0).permutation(errors)
    normal = Calibration.fit(likelihood, residuals(latent, latent - errors), np.exp(latent))
    rows = Latent(np.full(3, 3.0), std=np.array([0.7, 40.0, 0.7]), widening=np.array([1, 1, 2.0]))
    mean, std = normal.predictive(rows, likelihood).moments()
    assert mean[0] == pytest.approx(np.exp(3 + 0.7**2 / 2), rel=0.01)
    assert mean[1] < 3 * np.exp(latent).mean()
    assert mean[2] == pytest.approx(mean[0], rel=1e-3)  # being far from the labels widens it, and no more
    assert std[2] > 2 * std[0]


def test_a_symmetric_label_is_not_bent_and_only_an_amount_gets_a_floor():
    line, low = X[:60, :1].argsort(0).argsort(0) / 6, np.array([[-5.0]])
    y = line[:, 0] + 0.1 * np.abs(NOISE[0, :60])
    for offset, bounds, expected in (0, None, 0), (0, (None, None), -5), (4, None, -1), (0, (-2, None), -2):
        model = DiCoMRegressor(bounds=bounds, **QUICK | {"effort": 0.02}).fit(line, y + offset)
        assert model.assess(line, y + offset).likelihood.is_linear
        assert model.predict(low) == pytest.approx(expected, abs=0.8)
        assert (model.predict_interval(low).min() < 0) == (expected < 0)


@pytest.mark.filterwarnings("ignore:The labels are too unlike")
@pytest.mark.parametrize("model", [DiCoMRegressor(**QUICK), networks()], ids=["auto", "dicom-n-2"])
def test_nothing_leaves_the_bounds(model):
    shares = np.round(100 / (1 + np.exp(-3 * X[:, 0] - 0.5 * NOISE[0])))
    model, far = clone(model).set_params(bounds=(0, 100)).fit(X, blanked(shares)), np.r_[X[NEW], 9 * X[:20]]
    bounds, held = model.predict_interval(far), model.held_out()
    for values in model.predict(far), bounds, model.predictive(far).sample([5]), model.predict_views(far), *held[3::2]:
        assert 0 <= values.min() <= values.max() <= 100
    ends = model.estimate(X, blanked(shares), by=np.abs(X[:, 0]) // 1.5 * np.sign(X[:, 0]), level=0.999)
    assert 0 <= ends.lower.min() < 1
    assert 99 < (ends.total_upper / ends.rows).max() <= 100
    width, truth = np.ptp(bounds[:550], axis=1), shares[NEW]
    assert np.median(width[np.abs(truth - 50) > 47]) < 0.4 * np.median(width[np.abs(truth - 50) < 20])


def test_censored_labels_teach_what_lies_beyond_their_limits(tmp_path):
    truth = 10 + 3 * X[:, 0] + NOISE[0]
    side = KNOWN * (1 * (truth > 14) - (truth < 9))
    model = DiCoMRegressor(**QUICK).fit(X, blanked(truth.clip(9, 14)), censored=side)
    lower, upper = model.predict_interval(X[NEW]).T
    assert rmse(model.predict(X[NEW]) - truth[NEW]) < 1.2  # the noise is 1
    assert model.held_out_rmse_ == pytest.approx(1, abs=0.25)
    assert 0.8 < np.mean((lower <= truth[NEW]) & (truth[NEW] <= upper)) < 0.96  # 0.83 to 0.95 over draws
    assert (upper - lower)[X[NEW, 0] < -1.5].mean() > 1.1 * (upper - lower)[np.abs(X[NEW, 0] - 0.5) < 0.5].mean()
    np.testing.assert_array_equal(model.held_out().observed, truth.clip(9, 14)[KNOWN])
    found = model.estimate(X, blanked(truth.clip(9, 14)))
    assert found["mean"].item() == pytest.approx(truth.mean(), abs=0.25)
    found = model.estimate(X, blanked(truth.clip(9, 14)), by=np.where(KNOWN, side, 2))
    assert list(found.note.str.contains("only a limit")) == [True, False, True, False]
    assert found.lower[-1] < truth[side < 0].mean() < found.upper[-1] < 9
    assert found.lower[0] == found.upper[0]
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        probdicom.load(tmp_path / "model").predict_interval(X[:9]), model.predict_interval(X[:9])
    )


def test_a_value_below_a_limit_is_at_the_floor_only_if_some_label_is():
    errors, limit = ErrorDistribution(1e6, np.ones(1), np.ones(1)), np.array([1.5])
    predictive = Predictive(Gaussian(bounds=(0, np.inf)), np.empty((0, 1)), np.array([-4.0]), np.array([2.0]), errors)
    between = stats.truncnorm(2, 2.75, -4, 2)
    found = predictive.beyond(limit, np.array([-1]), 0.9)[0]
    np.testing.assert_allclose(found, [between.mean(), *between.interval(0.9)], atol=0.03)
    with_zero = replace(predictive, likelihood=Hurdle(bounds=(0, np.inf), reached=(0,)), chances=np.array([[0.5]]))
    assert with_zero.beyond(limit, np.array([-1]), 0.9)[0, 2] == 0


def test_the_papers_networks_and_a_heavy_tail_take_censored_labels_and_weights(rough_posterior):
    truth = 3 * X[:, 0] + 0.5 * NOISE[0]
    wrong = np.arange(700) % 4 == 0
    y, side = blanked(np.where(wrong, 9, truth.clip(0))), -1 * (KNOWN & ~wrong & (truth < 0))
    model = networks(prior=HeavyTailed(), batch_size=256)  # weights repeat the rows, and so lengthen an epoch
    model.fit(X, y, censored=side, sample_weight=np.where(wrong, 0.001, 1))
    assert rmse(model.predict(X[NEW]) - truth[NEW]) < 1.1  # 2.1 if it knew no value below 0


def test_every_view_follows_the_labels_that_count():
    truth, wrong = X[:, 0] + 0.1 * NOISE[0], np.arange(700) % 3 == 0
    y, weight = blanked(truth + 2 * wrong), np.where(wrong, 1, 300)
    model = DiCoMRegressor(**QUICK | {"effort": 0.2}).fit(X, y, sample_weight=weight)
    assert np.abs((model.predict_views(X[NEW]) - truth[NEW, None]).mean(0)).max() < 0.2  # 0.67 without weights
    assert model.held_out_rmse_ < 0.2
    assert np.ptp(model.predict_interval(X[NEW]), axis=1).mean() < 0.7


def test_copies_of_a_row_keep_their_places_and_a_weight_of_zero_is_no_row():
    rows, weight = np.r_[:30, :10, 30:40], np.r_[np.ones(45), np.zeros(5)]
    y = X[rows, 0] + NOISE[0, rows] + 1e6 * (weight == 0)
    held = DiCoMRegressor(**QUICK | {"effort": 0.02}).fit(X[rows], y, sample_weight=weight).held_out()
    np.testing.assert_array_equal([held.rows, held.observed], [np.arange(45), y[:45]])
    np.testing.assert_array_equal(held.predicted[:10], held.predicted[30:40])
    assert np.abs(held.predicted).max() < 10


def test_a_blanks_weight_does_not_make_the_labels_negligible():
    labels = Observations(np.array([1, 2, 3, np.nan, np.nan]), np.zeros(5), np.array([1e-12, 2e-12, 1e-30, 1, 0]))
    assert list(labels.counted) == [True, True, False, True, False]


@pytest.fixture(scope="module")
def partial():
    """`a` and `b` share what the inputs do not show, and `c` shares nothing."""
    truth = pd.DataFrame({"a": X[:, 0] + NOISE[0], "b": X[:, 1] - NOISE[0] + 0.2 * NOISE[1], "c": X[:, 0] + NOISE[2]})
    position = np.arange(700)[:, None]
    y = truth.where(np.c_[position < 80, (position >= 20) & (position < 200), position % 8 == 0])
    return DiCoMRegressor(**QUICK | {"effort": 0.05}).fit(X, y), y, truth


def test_each_target_gets_what_it_would_alone(partial, tmp_path):
    model, y, _ = partial
    alone = clone(model).fit(X, y["b"])
    np.testing.assert_array_equal(model.predict(X)[:, 1], alone.predict(X))
    np.testing.assert_array_equal(model.predict_views(X[:5])[:, 1], alone.predict_views(X[:5]))
    assert model.held_out_rmse_[1] == alone.held_out_rmse_
    held = model.held_out()
    np.testing.assert_array_equal(held.observed, y.dropna(how="all"))
    np.testing.assert_array_equal(held.fold < 0, np.isnan(held.predicted))
    assert model.score(X, y) == pytest.approx(np.mean([_r2(model.predict(X)[:, t], y.iloc[:, t]) for t in range(3)]))
    assert list(model.estimate(X, y).labels) == list(y.count())
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        probdicom.load(tmp_path / "model").predict(X, y=y[["c", "b", "a"]]), model.predict(X, y=y)
    )


def _r2(predicted, y):
    return 1 - ((predicted - y) ** 2).mean() / y.var(ddof=0)


@pytest.mark.filterwarnings("ignore:Column .c. of y is far")
def test_a_measured_target_helps_another_only_where_it_is_there(partial):
    model, y, truth = partial
    plain, helped = model.predict(X), model.predict(X, y=y)
    has_none = y.isna().all(axis=1).to_numpy()
    np.testing.assert_array_equal(helped[has_none], plain[has_none])
    useless = ~has_none & (y.index >= 200)  # these rows have only `c`
    before, after = (rmse((each - truth.to_numpy())[useless, :2]) for each in (plain, helped))
    assert after < 1.1 * before
    with_c, without = (np.ptp(model.predict_interval(X, y=each)[useless, 0], axis=1).mean() for each in (y, None))
    assert with_c > 0.85 * without  # they must not get the narrow intervals of the rows that have `b`
    assert rmse(helped[:, 2] - plain[:, 2]) < 0.15
    for rows, known in (slice(80, 200), y), (slice(200, None), truth.assign(a=np.nan)):  # fitted rows, and new ones
        errors = model.predict(X[rows], y=known[rows])[:, 0] - truth["a"][rows]
        lower, upper = model.predict_interval(X[rows], y=known[rows])[:, 0].T
        assert rmse(errors) < 0.35 * rmse(plain[rows, 0] - truth["a"][rows])
        assert truth["a"][rows].between(lower, upper).mean() > 0.85
        assert (upper - lower).mean() < 0.6 * np.ptp(model.predict_interval(X[rows])[:, 0], axis=1).mean()
    assert model.held_out_rmse_[0] > 0.8  # which is of rows that have no other target


def test_a_limit_or_a_wild_value_says_nothing_of_the_other_targets(partial):
    model = partial[0]
    with pytest.warns(UserWarning, match="Column 'b' of y is far from its labels in 1 of 2 rows, as -999 is"):
        moved = model.predict(X[-2:], y=pd.DataFrame({"b": [-999, 2.5]})) != model.predict(X[-2:])
    assert list(moved[:, 0]) == [False, True]
    target = model._model.targets[0]
    censored = replace(target, labels=replace(target.labels, side=-1 * (np.arange(80) == 0)))
    assert list(np.isnan(usable_values(censored, target.labels.y[:2], "a", []))) == [True, False]


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"bounds": (1, 0)}, {}, "must lie below the second"),
        ({"bounds": 0}, {}, r"must be \(lowest, highest\)"),
        ({"bounds": (None, 10)}, {}, "Row 11 has the label 11, outside the bounds -inf to 10"),
        ({"bounds": (0, None)}, {"censored": [-1] + [0] * 19}, "Row 0 has the label <0"),
        ({}, {"censored": np.arange(20) < 3}, "do not say on which side"),
        ({}, {"censored": np.arange(20)}, "censored must be -1 where"),
        ({}, {"censored": [0] * 19 + [1]}, "Row 19 is censored, but y does not give its limit"),
        ({}, {"censored": [1] * 16 + [0] * 4}, "3 labels that are not censored"),
        ({}, {"sample_weight": [1] * 19 + [-1]}, "row 19 has -1"),
        ({}, {"sample_weight": [1e12] + [1] * 19}, "y has 1 labelled rows"),
        ({}, {"y": np.c_[np.arange(20), [1, 2] + [np.nan] * 18]}, "column 1 of y has 2 labels"),
    ],
)
def test_what_cannot_be_meant_is_refused(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        DiCoMRegressor(**QUICK, **settings).fit(X[:20], **{"y": np.r_[:19, np.nan]} | arguments)
