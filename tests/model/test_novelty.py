"""What is found about the blanks from the inputs alone, with no view fitted."""

import numpy as np
import pandas as pd
import pytest
from held_out_errors import conformal_bound
from scipy import stats
from sklearn.cluster import KMeans

from probdicom.columns.coordinates import Coordinates
from probdicom.columns.time import TimeClamp
from probdicom.model import shift
from probdicom.model.covariance import Covariance, reference_rows
from probdicom.model.extrapolation import labelled_range
from probdicom.model.imputer import Imputer
from probdicom.model.novelty import Novelty


def placed(table, labels):
    coordinates = Coordinates.fit(table, labels)
    return coordinates, coordinates.transform(table[:labels]), coordinates.transform(table[labels:])


def cautions(table, y, rows):
    """The cautions of some `rows`, if the first rows of `table` have the labels `y`."""
    coordinates, known, blanks = placed(table, len(y))
    limits, label_range = labelled_range(known), (y.min(), y.max())
    novelty = Novelty.fit(known, y, np.arange(len(y)), blanks, limits, coordinates.imputable, label_range)
    return novelty.cautions(novelty.scores(coordinates.transform(rows)), table.columns, coordinates.columns)


def test_each_kind_of_unlike_row_is_named_and_few_others_are():
    random = np.random.default_rng(0)
    size = random.uniform(1, 5, 2200)
    stones = pd.DataFrame({name: size + random.normal(0, 0.05, 2200) for name in ("length", "width", "depth")})
    stones = stones.assign(cut=random.choice(["fair", "good"], 2200), found=pd.Timestamp("2020-01-01"))
    stones["found"] += pd.to_timedelta(random.integers(300, size=2200), "D")
    assert (cautions(stones, size[:200], stones[200:]) != "").mean() < 0.01

    usual = {"length": 2.0, "width": 2.0, "depth": 2.0, "cut": "good", "found": pd.Timestamp("2020-06-01")}
    odd = {
        "": {"cut": " GOOD"},
        "outside the labelled range of 'length'": {"length": 9.0},
        "ignored a value that is probably mistyped, in 'length'": {"length": 20.0},
        "outside the labelled range of 'found'": {"found": pd.Timestamp("2022-01-01")},
        "unseen category in 'cut'": {"cut": "ideal"},
        "missing 'depth', 'cut', unlike the labelled rows": {"depth": np.nan, "cut": None},
        "unlike any labelled row, most of all in 'width'": {"width": 4.5},
    }
    assert cautions(stones, size[:200], pd.DataFrame([usual | row for row in odd.values()])).tolist() == list(odd)


def test_missing_numbers_are_drawn_from_their_gaussian_conditional():
    z = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 900)
    y, no_limits = z[:, 1] - 0.8 * z[:, 0], np.array([[-np.inf], [np.inf]])
    drawn = Imputer.fit(Covariance.fit(reference_rows(z, y)[0]), z, y, no_limits, error=1).draws(
        np.array([[1.5, np.nan]])
    )[:, 0]
    assert (drawn[:, 0] == 1.5).all()
    assert (drawn[:, 1].mean(), drawn[:, 1].std(ddof=1)) == pytest.approx((0.8 * 1.5, 0.6), abs=0.08)


def test_the_weights_are_the_density_ratio_and_restore_coverage():
    random = np.random.default_rng(0)
    x = np.r_[random.normal(0, 1, (1500, 2)), random.normal([0.8, 0], 1, (1500, 2))]
    _, known, blanks = placed(pd.DataFrame(x), 1500)
    ratio = shift.density_ratio(known, np.arange(1500), blanks)
    exact = stats.norm.logpdf(x[:1500, 0], 0.8) - stats.norm.logpdf(x[:1500, 0])
    assert np.polyfit(exact, np.log(ratio), 1)[0] == pytest.approx(1, abs=0.12)
    assert (shift.density_ratio(known.take(slice(700)), np.arange(700), known.take(slice(700, None))) == 1).all()

    errors = np.exp(x[:, 0]) * random.normal(size=3000)
    plain, weighted = (
        np.mean(np.abs(errors[1500:]) < conformal_bound(0.9, errors[:1500], shift_weight=weight))
        for weight in (1.0, ratio)
    )
    assert plain < 0.8
    assert weighted == pytest.approx(0.9, abs=0.03)


def test_a_later_date_goes_back_to_the_last_labelled_week_and_keeps_its_weekday():
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200, tz="Europe/Rome"), "count": np.arange(200)})
    table["age"] = pd.to_timedelta(table["count"], "h")
    coordinates, known, _ = placed(table, 60)
    clamped = TimeClamp.fit(coordinates, known, np.arange(3)).transform(table)
    days = clamped["day"].dt.tz_convert("Europe/Rome")
    assert (days[:60] == table["day"][:60]).all()
    assert days[60:].between(*table["day"][[52, 59]]).all()
    assert (days.dt.day_of_week == table["day"].dt.day_of_week).all()
    np.testing.assert_allclose(clamped["count"], np.minimum(np.arange(200), 59), atol=1e-9)
    assert clamped["age"].max().round("s") == pd.Timedelta(hours=59)


def test_an_input_that_a_few_labels_lack_and_most_blanks_do_is_lacking_and_a_constant_may_not_change():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.random(300), "water": random.random(300), "lab": ["a", "b"] * 150, "heat": 20.0})
    table.loc[[*range(5), *range(150, 300)], ["water", "lab"]] = np.nan
    table.loc[149, "heat"] = 21
    assert cautions(table, table["x"][:100].to_numpy(), table[148:151]).tolist() == [
        "",
        "outside the labelled range of 'heat'",
        "missing 'water', 'lab', unlike the labelled rows",
    ]


def test_a_flag_that_no_label_has_and_most_blanks_do_gets_a_caution_even_in_a_sparse_table():
    random = np.random.default_rng(0)
    flags = 1.0 * (random.random((400, 60)) < 0.02)
    flags[:100, 40:] = 0
    usual = cautions(pd.DataFrame(flags[:, :40]), random.normal(size=100), pd.DataFrame(flags[100:, :40]))
    assert (usual != "").mean() < 0.1

    flags[np.arange(100, 400), random.integers(40, 60, 300)] = 1
    assert (cautions(pd.DataFrame(flags), random.normal(size=100), pd.DataFrame(flags[100:])) != "").all()


def test_a_shift_gets_its_cautions_even_if_the_labels_are_held_out_in_a_few_clusters():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.r_[random.uniform(0, 10, 200), random.uniform(13, 18, 100)]})
    table["z"] = random.normal(size=300)
    coordinates, known, blanks = placed(table, 100)
    clusters, y = KMeans(8, random_state=0).fit_predict(known.z), table["x"].to_numpy()[:100]
    novelty = Novelty.fit(known, y, clusters, blanks, labelled_range(known), coordinates.imputable, (0, 10))
    is_outside = novelty.scores(blanks).outside >= 0
    assert is_outside[100:].all()
    assert is_outside[:100].mean() < 0.05
