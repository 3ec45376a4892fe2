"""Each kind of label gets the likelihood that suits it, and right answers from it."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from quantile_moments import assert_moments_of
from scipy import stats

import probdicom
from probdicom import DiCoMRegressor
from probdicom.columns.coordinates import Coordinates
from probdicom.consensus import Asymmetric
from probdicom.labels.candidates import Candidates
from probdicom.labels.observations import Observations
from probdicom.model.likelihood_selection import select_likelihood

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:Some labels are wild")

QUICK = {"effort": 0.02, "random_state": 0, "device": "cpu", "verbose": False}
ROWS, LABELS = 900, 120
X = np.random.default_rng(0).normal(size=(ROWS, 2))
SIGNAL, (NOISE, LUCK) = X[:, 0], np.random.default_rng(1).normal(size=(2, ROWS))
KNOWN, NEW, WILD = np.arange(ROWS) < LABELS, slice(LABELS, None), [3, 40, 77]
LINEAR, SKEWED = 50 + 3 * SIGNAL + NOISE, np.exp(1 + 0.8 * SIGNAL + 0.4 * NOISE)
AMOUNTS = np.where(SIGNAL + 0.5 * LUCK > 1.3, 2 * SKEWED, 0)
LOWER_LIMIT, UPPER_LIMIT = np.quantile(SKEWED, [0.6, 0.7])


def with_values(y, rows, values):
    y = y.copy()
    y[rows] = values
    return y


# For each kind: the truth, the labels as they were written if those differ, and the likelihood's name.
KINDS = {
    "plain": (LINEAR, None, "gaussian"),
    "skewed": (SKEWED, None, "transformed"),
    "above a limit": (SKEWED, SKEWED.clip(max=UPPER_LIMIT), "transformed"),
    "below a limit": (SKEWED, SKEWED.clip(LOWER_LIMIT), "transformed"),
    "mostly zero": (AMOUNTS, None, "hurdle"),
    "masses at both ends": (np.clip(50 + 45 * SIGNAL + 12 * NOISE, 0, 100), None, "hurdle"),
    "percentages": (100 / (1 + np.exp(-2.5 - 1.2 * SIGNAL - 0.5 * NOISE)), None, "transformed"),
    "zero or one": (1.0 * (SIGNAL + 0.7 * NOISE > 0.3), None, "bernoulli"),
    "wild": (LINEAR, with_values(LINEAR, WILD, 100 * LINEAR[WILD]), "contaminated"),
    "zeros and a code": (AMOUNTS, with_values(AMOUNTS, WILD[:1], -999), "contaminated"),
}


@cache
def fitted(kind):
    """The model, the labels that it was given, and the truth of the other rows."""
    truth, written, _ = KINDS[kind]
    y = np.where(KNOWN, truth if written is None else written, np.nan)
    censored = np.nan_to_num(np.sign(truth - y)) if "limit" in kind else None
    return DiCoMRegressor(**QUICK).fit(X, y, censored=censored), y, truth[NEW]


def chosen(y, likelihood=None):
    """The likelihood for the first rows' labels `y`, without a fit."""
    table = pd.DataFrame(X[: len(y)])
    points = Coordinates.fit(table, len(y), ()).transform(table)
    return select_likelihood(Candidates(likelihood), points, Observations.exact(y)).likelihood


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gets_its_likelihood_covers_the_truth_and_is_saved(kind, tmp_path):
    model, _, truth = fitted(kind)
    assert model.likelihood_ == KINDS[kind][2]
    lower, upper = model.predict_interval(X[NEW]).T
    # These labels happen to have little noise: a conformal interval about the true function covers 0.845.
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.79
    assert np.isin(lower[lower == upper], truth).all()  # only a mass gives an interval no width

    model.save(tmp_path / "model")
    loaded = probdicom.load(tmp_path / "model")
    assert loaded.likelihood_ == model.likelihood_
    for ask in lambda each: each.predict(3 * X[:20], return_std=True), lambda each: each.held_out():
        np.testing.assert_array_equal(ask(loaded), ask(model))


@pytest.mark.parametrize("kind", KINDS)
def test_moments_quantiles_draws_and_density_are_of_one_distribution(kind):
    model, rows = fitted(kind)[0], np.array([[-0.5, 0], [0.5, 1], [1.5, -1], [4.0, 0]])  # the last is widened
    label, (mean, std) = model.predictive(rows), model.predict(rows, return_std=True)
    np.testing.assert_allclose([label.mean, label.stddev], [mean, std])
    assert_moments_of(label.icdf, mean, std)
    np.testing.assert_allclose(label.icdf(np.array([[0.1], [0.9]])).T, model.predict_interval(rows, 0.8))

    # The density, summed between quantiles, and the bounds' own probabilities give the cdf, and 1 in all.
    edges = label.icdf(stats.norm.cdf(np.linspace(-5, 5, 4001))[:, None]).numpy()
    middles, widths, (lowest, highest) = (edges[1:] + edges[:-1]) / 2, np.diff(edges, axis=0), model.bounds_
    is_between = (lowest < middles) & (middles < highest) & (kind != "zero or one")
    at_lowest, at_highest = (label.log_prob(bound).exp().numpy() for bound in (lowest, highest))
    below = at_lowest + np.cumsum(np.where(is_between, label.log_prob(middles).exp().numpy() * widths, 0), 0)
    np.testing.assert_allclose(below[-1] + at_highest, 1, atol=0.005)
    np.testing.assert_allclose(below + at_highest * (edges[1:] == highest), label.cdf(edges[1:]), atol=0.005)

    draws, places = label.sample([4000]).numpy(), edges[1200:2801:200, None]
    np.testing.assert_allclose((draws <= places).mean(1), label.cdf(places[:, 0]), atol=0.035)


@pytest.mark.parametrize("kind", ["above a limit", "below a limit"])
def test_the_estimate_of_skewed_and_censored_labels_holds_the_truth(kind):
    model, y, _ = fitted(kind)
    found = model.estimate(X, y).iloc[0]
    assert 0.65 * SKEWED.mean() < found.lower < SKEWED.mean() < found.upper < 1.5 * SKEWED.mean()


def test_a_mean_may_lie_above_every_label():
    truth = np.exp(1 + SIGNAL + X[:, 1] + 0.1 * NOISE)
    y = np.where(KNOWN & (SIGNAL + X[:, 1] < 2), truth, np.nan)
    above = (truth > 1.2 * np.nanmax(y)) & (np.abs(X) < 2).all(1)
    predicted = DiCoMRegressor(**QUICK).fit(X, y).predict(X[above])
    assert predicted.sum() == pytest.approx(truth[above].sum(), rel=0.15)


def test_a_power_law_is_followed_into_the_tail_of_a_skewed_input(tmp_path):
    size = np.exp(SIGNAL)
    table, truth = np.c_[size, X[:, 1]], size**1.5 * np.exp(0.3 * NOISE)
    DiCoMRegressor(**QUICK).fit(table, np.where(KNOWN & (size < 3), truth, np.nan)).save(tmp_path / "model")
    predicted = probdicom.load(tmp_path / "model").predict(table[size > 5])
    assert 0.5 < np.median(predicted / truth[size > 5]) < 1.5


def test_amounts_that_an_exact_formula_gives_stay_right_far_from_the_labels():
    table = np.c_[AMOUNTS + X[:, 1], X[:, 1]]
    model = DiCoMRegressor(**QUICK).fit(table, np.where(KNOWN, AMOUNTS, np.nan))
    assert model.predict(np.array([[0, 0], [-6, -6], [9, 9]])).max() < 0.05 * AMOUNTS.max()


def test_zeros_that_a_category_decides_do_not_hand_the_trees_all_the_weight():
    has_amount = LUCK > 0.5
    table, mean = np.c_[np.exp(SIGNAL), has_amount], has_amount * np.exp(SIGNAL)
    model = DiCoMRegressor(**QUICK | {"effort": 0.2}).fit(table, np.where(KNOWN, mean * np.exp(0.2 * NOISE), np.nan))
    assert model.views_["weight"].max() < 0.9
    assert rmse(model.predict(table[NEW]) - mean[NEW]) < 0.4 * mean.std()


def test_mostly_zero_labels_get_the_chances_of_zero_and_of_a_large_value():
    _, y, truth = fitted("mostly zero")
    label = DiCoMRegressor(**QUICK | {"effort": 0.2}).fit(X, y).predictive(X[NEW])
    assert label.cdf(0.0).mean() == pytest.approx(np.mean(truth == 0), abs=0.05)
    assert label.cdf(15.0).mean() == pytest.approx(np.mean(truth <= 15), abs=0.05)
    assert label.cdf(0.0)[truth > 0].mean() < 0.7


def test_labels_of_zero_and_one_get_chances():
    model = fitted("zero or one")[0]
    assert rmse(model.predict(X[NEW]) - stats.norm.cdf((SIGNAL[NEW] - 0.3) / 0.7)) < 0.12  # 0.33 for a constant
    assert set(model.predict_interval(5 * X[NEW]).flat) == {0, 1}


def test_percentages_get_the_ceiling_that_they_crowd_toward():
    model = fitted("percentages")[0]
    assert list(model.bounds_) == [0, 100]
    assert model.predict_interval(3 * X[NEW]).max() <= 100
    assert chosen(LINEAR[KNOWN] + 35).bounds == (-np.inf, np.inf)


def test_wild_labels_are_named_and_move_only_the_estimate():
    model, y, truth = fitted("wild")
    assert rmse(model.predict(X[NEW]) - truth) < 1.15  # the noise is 1
    assert all(f"in row {row}" in model.findings_[0] for row in WILD)
    assessment, found = model.assess(X, y), model.estimate(X, y).iloc[0]
    assert list(assessment.held_out.rows[assessment.wild]) == WILD
    assert assessment.rmse("model") < 1.3
    assert found.note.startswith("counts wild labels as written: without them the mean is ")
    assert found["mean"] > 100


def test_a_wild_label_below_the_floor_counts_in_the_mean_as_it_does_in_the_total():
    model, y, _ = fitted("zeros and a code")
    found = model.estimate(X, y).iloc[0]
    assert model.bounds_[0] == 0 > found["mean"] == pytest.approx(found.total / ROWS)


@pytest.mark.parametrize(
    ("truth", "rows", "factor"),
    [
        pytest.param(LINEAR, WILD, 0.01, id="too small"),
        pytest.param(LINEAR, WILD, -1, id="negative"),
        pytest.param(LINEAR, list(range(18)), 100, id="15 % of all"),
        pytest.param(SKEWED, WILD, 1000, id="among skewed labels"),
        pytest.param(SKEWED, WILD, 0.001, id="too small among skewed labels"),
        pytest.param(SKEWED, WILD, np.array([100, 0.01, 1000]), id="each by another factor"),
        pytest.param(SKEWED * np.exp(0.6 * LUCK), list(range(8)), 100, id="among noisy skewed labels"),
    ],
)
def test_just_the_wild_labels_are_found(truth, rows, factor):
    y = with_values(truth, rows, factor * truth[rows])[KNOWN]
    assert list(np.flatnonzero(chosen(y).is_wild(y))) == rows


@pytest.mark.parametrize(
    ("kind", "code"),
    [("mostly zero", 9999), ("mostly zero", -999), ("zero or one", 9), ("zero or one", 99), ("zero or one", -99)],
)
def test_a_code_is_found_beside_a_mass(kind, code):
    y = with_values(KINDS[kind][0], [3], code)[KNOWN]
    assert chosen(y).wild == (code,)


def test_a_negative_code_is_found_among_amounts_that_dwarf_it():
    assert chosen(with_values(100 * SKEWED, [3], -99)[KNOWN]).wild == (-99,)


def test_a_large_value_is_wild_if_it_repeats_where_no_other_does():
    once, thrice = (chosen(with_values(SKEWED, rows, 99)[KNOWN]) for rows in (WILD[:1], WILD))
    assert (once.name, thrice.name) == ("transformed", "contaminated")


def test_a_code_is_found_in_as_many_rows_as_there_are_amounts():
    y = with_values(AMOUNTS, range(12), 999_999)[KNOWN]
    assert chosen(y).wild == (999_999,)


def test_a_true_heavy_tail_and_a_second_population_are_not_called_wild():
    signal = SIGNAL[KNOWN]
    for random in map(np.random.default_rng, range(4)):
        student, log_normal = 3 * signal + random.standard_t(2, LABELS), random.lognormal(signal, 1.2)
        pareto = np.exp(0.5 * signal) * (1 + random.pareto(2, LABELS))
        claims, rare_counts = log_normal * (signal > 0.5), 1.0 * random.poisson(0.3, LABELS)
        assert "contaminated" not in [chosen(y).name for y in (student, log_normal, pareto, claims, rare_counts)]
    assert chosen(LINEAR[KNOWN] + 1000 * (np.arange(LABELS) % 3 == 0)).name != "contaminated"


def test_a_name_overrules_the_choice_or_is_refused():
    assert chosen(SKEWED[KNOWN], "gaussian").name == chosen(AMOUNTS[KNOWN], "gaussian").name == "gaussian"
    assert chosen(LINEAR[KNOWN], "transformed").name == "transformed"
    for name, message in ("hurdle", "needs labels at a bound"), ("bernoulli", "needs labels of 0 and of 1"):
        with pytest.raises(ValueError, match=message):
            chosen(SKEWED[KNOWN], name)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_one_amount_among_zeros_is_enough_in_any_unit(unit):
    y = with_values(np.where(np.arange(100) < 40, 0.0, np.nan), [3], 7 * unit)
    model = DiCoMRegressor(**QUICK).fit(X[:100], y)
    assert 0.3 < model.predict(X[NEW]).mean() / np.nanmean(y) < 3
    assert np.isfinite(model.held_out()).all()


def test_labels_that_are_all_zero_give_no_estimate():
    y = np.where(np.arange(60) < 30, 0.0, np.nan)
    with pytest.raises(ValueError, match="Every label is 0"):
        DiCoMRegressor(**QUICK).fit(X[:60], y).estimate(X[:60], y)


@pytest.mark.parametrize(
    "settings",
    [
        QUICK | {"prior": Asymmetric(), "effort": 0.02},
        {"method": "dicom-n-2", "kappa_div": 0.5, "kappa_csc": 0.1, "max_epochs": 2, "verbose": False},
    ],
    ids=["a prior", "the paper's method"],
)
def test_every_method_and_prior_gets_the_choice(settings, hasty):
    y = np.c_[SKEWED, AMOUNTS, SKEWED][:LABELS]
    model = DiCoMRegressor(likelihood=[None, None, "gaussian"], **settings)
    assert model.fit(X[:LABELS], y).likelihood_ == ["transformed", "hurdle", "gaussian"]


def test_a_row_that_lacks_the_deciding_input_gets_the_tables_chance_of_a_zero():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(600, 2))
    amount = (20 * (inputs[:, 0] + 0.6) + 2 * random.normal(size=600)).clip(0)
    model = DiCoMRegressor(**QUICK).fit(inputs, np.where(np.arange(600) < 200, amount, np.nan))
    hidden = np.c_[np.full(400, np.nan), inputs[200:, 1]]
    assert model.predictive(hidden).cdf(0.0).mean() == pytest.approx(np.mean(amount == 0), abs=0.08)
    lower, upper = model.predict_interval(hidden).T
    assert np.mean((lower <= amount[200:]) & (amount[200:] <= upper)) > 0.85
