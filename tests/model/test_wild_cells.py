"""A mistyped input is left out, and a real extreme one is extrapolated."""

import numpy as np
import pandas as pd
import pytest

from probdicom import DiCoMRegressor
from probdicom.model.covariance import Covariance
from probdicom.model.wild_cells import chance_of_wild


def test_the_chance_is_the_share_of_wild_cells_among_like_ones_in_a_simulation():
    random, correlation, draws = np.random.default_rng(0), 0.95, 2_000_000
    rows = random.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 100_000)
    is_wild, noise = random.random(draws) < 0.01, random.standard_t(4, draws)
    cells = np.where(is_wild, noise, -correlation + np.sqrt(1 - correlation**2) * noise)  # beside a partner of −1
    for value in 0.0, 1.0, 2.5:
        chance = chance_of_wild(np.array([[value, -1.0]]), np.array([0]), Covariance.fit(rows), len(rows))
        assert chance == pytest.approx(is_wild[np.abs(cells - value) < 0.1].mean(), rel=0.15)


def test_no_cell_is_wild_without_a_correlated_column_or_without_enough_rows_to_show_one():
    rows = np.random.default_rng(0).normal(size=(200, 3))
    rows[:, 1] = rows[:, 0]
    far, columns = np.array([[1e6, 0, 0], [1e6, np.nan, 0], [0, 0, 1e6]]), np.array([0, 0, 2])
    assert (chance_of_wild(far, columns, Covariance.fit(rows), 200) > 0.5).tolist() == [True, False, False]
    assert chance_of_wild(far, columns, Covariance.fit(rows), 3).max() < 0.5


def test_a_misplaced_decimal_point_does_not_multiply_the_prediction_but_a_really_large_row_does(hasty):
    random = np.random.default_rng(0)
    width = random.uniform(3, 9, 80)
    X = pd.DataFrame({"length": width * random.lognormal(0, 0.02, 80), "width": width})
    model = DiCoMRegressor(effort=0.05, random_state=0).fit(X, width**4 * random.lognormal(0, 0.05, 80))
    new = pd.DataFrame({"length": [5, 5, 11], "width": [5, 50, 11]})
    right, mistyped, large = model.predict(new)
    assert mistyped == pytest.approx(right, rel=0.25)
    assert large > 1.3 * 9**4
    assert model.cautions(new)[1] == "left out a value that is probably mistyped, in 'width'"
    assert model.cautions(new)[2].startswith("outside the labelled range")
    assert new["width"].tolist() == [5, 50, 11]
