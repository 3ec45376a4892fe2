"""`estimate`: its maths against direct calculation and simulation, and then through the estimator."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from held_out_errors import residuals
from scipy import stats

from probdicom import DataWarning, DiCoMRegressor
from probdicom.analysis.estimate import CensoredErrors, Population
from probdicom.analysis.prediction_powered import Rows, unlabelled_means
from probdicom.analysis.shared_extrapolation import SharedExtrapolation


def population(y, predicted, labels, group=None):
    """Of a model whose predictions are given."""
    blank = ~np.isin(np.arange(len(y)), labels)
    group = None if group is None else pd.factorize(group[labels])[0]
    return Population(
        y=np.where(blank, np.nan, y),
        censored_errors=CensoredErrors(*np.zeros((2, len(y)))),
        residuals=residuals(y[labels], predicted[labels], rows=labels, group=group),
        predicted=predicted[blank],
        std=np.ones(blank.sum()),
        skewness=np.zeros(blank.sum()),
        is_novel=np.zeros(blank.sum(), bool),
    )


def estimates(population, by, level):
    """With the same weight on every row."""
    return population.estimates(by, level, np.ones(len(population.y)))


def test_a_harmful_model_leaves_students_interval_for_a_finite_table():
    y = np.random.default_rng(0).lognormal(size=100)
    found = estimates(population(y, -y, np.arange(30)), None, 0.8).loc["all"]
    expected = stats.t.interval(0.8, 29, y[:30].mean(), stats.sem(y[:30]) * np.sqrt(1 - 30 / 100))
    np.testing.assert_allclose([found.lower, found.upper], expected)
    np.testing.assert_allclose([found.total_lower, found.total_upper], 100 * np.array(expected))


def test_the_interval_of_skewed_labels_reaches_further_on_their_long_side_and_so_misses_less_there():
    random, too_low = np.random.default_rng(0), []
    for _ in range(200):
        y = random.lognormal(size=400)
        symmetric = replace(population(y, 0 * y, np.arange(30)), std=np.full(370, 2.16))  # the log-normal's own
        plain, right, left = (
            estimates(replace(symmetric, skewness=np.full(370, skewness)), None, 0.9).loc["all"]
            for skewness in (0, 6.18, -6.18)
        )
        assert left.lower < plain.lower == right.lower
        assert left.upper == plain.upper < right.upper
        too_low.append([plain.upper < y.mean(), right.upper < y.mean()])
    without_skew, with_skew = np.mean(too_low, 0)
    assert with_skew < 0.12 < without_skew


def test_a_model_that_overshoots_is_trusted_as_far_as_its_slope():
    random = np.random.default_rng(0)
    x = random.normal(size=200)
    y, weight = 5 + 0.5 * x + random.normal(0, 0.1, 200), random.random(200)
    line, found = stats.linregress(x[:40], y[:40]), estimates(population(y, x, np.arange(40)), None, 0.9).loc["all"]
    assert found["mean"] == pytest.approx(y[:40].mean() + line.slope * (x.mean() - x[:40].mean()))
    alone = stats.t.ppf(0.95, 39) * stats.sem(y[:40]) * np.sqrt(1 - 40 / 200)
    assert (found.upper - found["mean"]) / alone == pytest.approx(np.sqrt(1 - line.rvalue**2))
    exact = population(y, y + 3, np.arange(40)).estimates(None, 0.9, weight).loc["all"]
    np.testing.assert_allclose([exact.lower, exact.upper], np.average(y, weights=weight))


@pytest.mark.parametrize("case", ["most rows labelled", "weights", "groups", "shift", "parts"])
def test_intervals_hold_nine_means_in_ten(case):
    random, covered = np.random.default_rng(1), []
    rows, labels = 600, 500 if case == "most rows labelled" else 150
    group = np.arange(rows) // (5 if case == "groups" else 1)
    part = np.arange(rows) % 6 if case == "parts" else np.zeros(rows, int)
    for _ in range(400):
        x = np.r_[random.normal(size=labels), random.normal(0.5 * (case == "shift"), size=rows - labels)]
        y = x + 0.3 * x**2 + random.normal(size=rows)[group] + 0.5 * part
        weight = random.lognormal(0, 0.7, rows) if case == "weights" else np.ones(rows)
        weight[:labels] *= np.exp(0.5 * x[:labels] * (case == "shift"))
        known, blanks = (Rows(x[some], 1 + 0 * x[some], weight[some], part[some]) for some in np.s_[:labels, labels:])
        means = unlabelled_means(y[:labels], known, group[:labels], blanks, part.max() + 1)
        truth = np.average(y[labels:], weights=blanks.weight * (blanks.domain == 0))
        covered.append(abs(means.loc[0] - truth) < means.scale[0] * stats.t.ppf(0.95, means.freedom[0]))
    assert 0.86 <= np.mean(covered) <= 0.94


def test_parts_with_few_labels_or_none_borrow_and_still_cover():
    random = np.random.default_rng(0)
    x, part = random.normal(size=4000), random.integers(200, size=4000)
    y = 3 * x + random.normal(0, 0.7, 200)[part] + random.normal(size=4000)
    found = estimates(population(y, 3 * x, np.arange(300)), pd.Index(part), 0.9)
    truth, width = pd.Series(y).groupby(part).mean(), (found.upper - found.lower).groupby(found.labels).mean()
    assert 0.85 < truth.between(found.lower, found.upper).mean() < 0.98
    assert width[0] > width[1] > width[3]
    assert set(found.note[found.labels == 0]) == {"borrows from the other groups: it has no labels"}


def test_a_part_that_was_held_out_whole_is_not_corrected_twice():
    random = np.random.default_rng(0)
    farm = np.arange(600) % 10
    y = 5 * random.normal(size=10)[farm] + random.normal(size=600)
    seen = np.where(np.arange(600) < 200, 0, pd.Series(y[:200]).groupby(farm[:200]).mean().to_numpy()[farm])
    found = estimates(population(y, seen, np.arange(200), farm), pd.Index(farm), 0.9)
    np.testing.assert_allclose(found["mean"], seen[200:210])
    assert found.note.str.startswith("from labels alone").all()


def test_the_labels_of_one_group_do_not_pass_for_a_sample_of_its_whole_part():
    random = np.random.default_rng(0)
    patient = np.arange(1000) // 20
    y = random.normal(size=50)[patient] + random.normal(0, 0.1, 1000)
    labels = np.flatnonzero((patient == 0) | ((patient >= 25) & (np.arange(1000) % 20 < 2)))
    found = estimates(population(y, 0 * y, labels, patient), pd.Index(patient // 25), 0.9).loc[0]
    assert found.lower < y[:500].mean() < found.upper
    assert found.note == "borrows from the other groups: it has few independent held-out labels"


def test_unseen_categories_are_no_cause_for_doubt_if_held_out_labels_had_them_too():
    kind = pd.Categorical(np.where(np.arange(200) % 3, -1, np.arange(200)))  # every third row has its own
    X = pd.DataFrame({"x": np.arange(200) % 7, "kind": kind})
    y = np.where(X.index < 60, X.x + np.sin(X.index), np.nan)
    model = DiCoMRegressor(effort=0.01, random_state=0, verbose=False).fit(X, y)
    assert model.cautions(X[60::3]).all()
    assert model.estimate(X, y).note.item() == ""


def test_all_labels_replace_a_weak_model_that_held_out_few():
    y = np.random.default_rng(0).normal(size=300)
    all_held_out = population(y, 0 * y, np.arange(100))
    found = estimates(replace(all_held_out, residuals=residuals(y[:10])), None, 0.9)
    pd.testing.assert_series_equal(found.upper, estimates(all_held_out, None, 0.9).upper)


def test_held_out_labels_that_are_all_zero_do_not_make_an_estimate_certain():
    y = 1.0 * (np.arange(300) % 50 == 20)
    found = estimates(replace(population(y, 0 * y, np.arange(100)), residuals=residuals(y[:10])), None, 0.9)
    assert found.lower.item() < y.mean() < found.upper.item()


def test_estimates_by_group_hold_the_truth_or_say_why_not(fitted):
    model, X, y, truth = fitted
    with pytest.warns(UserWarning, match="too unlike the blanks .* 1 of 4 groups"):
        found = model.estimate(X, y, by="site", level=0.99)
    assert found.index.tolist() == ["east", "north", "south", "west"]
    assert found.labels.tolist() == [1, 29, 30, 0]
    assert truth.groupby(X.site).sum().between(found.total_lower, found.total_upper)[:3].all()
    assert (found.upper - found.lower)["north"] < 2 * 2.76 * y[X.site == "north"].sem() / 2
    assert found.note.str.split(":").str[0].tolist() == ["borrows from the other groups", "", "", "no promise"]


@pytest.mark.filterwarnings("ignore:The labels are too unlike")
def test_groups_may_be_values_or_several_columns_and_may_lack_blanks_or_weight(fitted):
    model, X, y, _ = fitted
    names = pd.Series(["known"] * 20 + [None] * 370 + ["weightless"] * 10, index=X.index[::-1])
    found = model.estimate(X, y, by=names, sample_weight=2.0 * (X.index < 390))
    assert found.rows.tolist() == [20, 10, 370]
    np.testing.assert_allclose(found.loc["known", ["total_lower", "total_upper"]].tolist(), 2 * y[:20].sum())
    assert found.total["weightless"] == 0
    assert np.isnan(found["mean"]["weightless"])
    both = model.estimate(X.assign(late=X.index >= 380), y, by=["site", "late"])
    assert both.rows["west"].to_dict() == {False: 20, True: 20}


def test_bad_arguments_are_named(fitted):
    model, X, y, _ = fitted
    for arguments, message in [
        ({"by": "farm"}, "'farm', which is no column"),
        ({"by": np.arange(7)}, "each of the 400 rows"),
        ({"level": 90}, "between 0 and 1"),
        ({"sample_weight": -np.ones(400)}, "row 0 has -1"),
        ({"sample_weight": y.isna()}, "whose weight is above 0"),
        ({"y": y[::-1]}, "that the model was fitted on"),
        ({"X": X[::-1]}, "that the model was fitted on"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.estimate(**{"X": X, "y": y} | arguments)


def test_rows_beyond_one_end_of_the_labels_share_their_error_in_a_total_and_in_a_count():
    random = np.random.default_rng(0)
    widening, column, chance = random.uniform(1, 3, 200), np.arange(200) % 2, np.full(200, 0.5)
    shared = SharedExtrapolation(np.arange(200), column, widening)
    errors = random.normal(size=(5000, 2))[:, column] * np.sqrt(widening**2 - 1)  # each row's other error has std 1
    one_domain = np.ones(200), np.zeros(200, int), 1
    assert shared.std_of_totals(widening, *one_domain) == pytest.approx(errors.sum(1).std(), rel=0.03)
    # The count's formula is a linear approximation of a bounded function, and errs on the wide side.
    assert 1 < shared.std_of_counts(chance, *one_domain) / stats.norm.cdf(errors).sum(1).std() < 1.35


def test_the_mean_of_a_table_is_not_stated_precisely_where_the_labels_reach_only_part_of_a_trend(hasty):
    random = np.random.default_rng(0)
    x = np.r_[random.uniform(0, 1, 60), random.uniform(0, 1.5, 240)]
    truth = np.minimum(x, 0.5 + x / 2) + random.normal(0, 0.02, 300)  # the slope halves where the labels end
    y = np.where(np.arange(300) < 60, truth, np.nan)
    model = DiCoMRegressor(effort=0.02, random_state=0).fit(x[:, None], y)
    with pytest.warns(DataWarning, match="too unlike"):
        found = model.estimate(x[:, None], y, above=1.2).loc["all"]
    assert found.lower < truth.mean() < found.upper < 1.2 * truth.mean()
    assert found.count_above_lower <= (truth > 1.2).sum() <= found.count_above_upper
