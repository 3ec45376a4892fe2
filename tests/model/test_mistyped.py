"""A mistyped input is ignored, and a real extreme one is extrapolated."""

import numpy as np
import pandas as pd
import pytest

from probdicom import DiCoMRegressor
from probdicom.model.covariance import Covariance
from probdicom.model.mistyped import mistyped_cells


def test_a_cell_is_mistyped_only_if_it_is_far_out_and_a_close_column_is_ordinary():
    labelled = np.random.default_rng(0).normal(size=(200, 4))
    labelled[:, 1] = labelled[:, 2] = -labelled[:, 0]
    known = np.stack([labelled.min(0), labelled.max(0)]), Covariance.fit(labelled)
    rows = {
        (50, 0, 0, 0): [0],
        (50, -50, 0, 9): [0, 1],
        (9, 0, 0, 0): [],
        (50, -9, np.nan, 0): [],
        (0, 0, 0, 50): [],
    }
    z = np.array(list(rows))
    assert [np.flatnonzero(row).tolist() for row in mistyped_cells(z, *known, 200)] == list(rows.values())
    assert not mistyped_cells(z, *known, 3).any()


def test_a_misplaced_decimal_point_moves_only_the_interval_and_a_really_large_row_is_extrapolated(hasty):
    random = np.random.default_rng(0)
    width = random.uniform(3, 9, 80)
    X = pd.DataFrame({"length": width * random.lognormal(0, 0.02, 80), "width": width})
    model = DiCoMRegressor(effort=0.05, random_state=0).fit(X, width**4 * random.lognormal(0, 0.05, 80))
    new = pd.DataFrame({"length": [5, 5, 11], "width": [5, 50, 11]})
    right, mistyped, large = model.predict(new)
    assert mistyped == pytest.approx(right, rel=0.25)
    assert large > 1.3 * 9**4
    widths = np.ptp(model.predict_interval(new), axis=1)
    assert widths[1] > 3 * widths[0]
    assert model.cautions(new)[1] == "ignored a value that is probably mistyped, in 'width'"
    assert model.cautions(new)[2].startswith("outside the labelled range")
    assert np.abs(width[model.neighbours(new, 3)[1]] - 5).max() < 0.5
    assert new["width"].tolist() == [5, 50, 11]


def test_the_interval_holds_a_real_anomaly_that_was_taken_for_a_mistake(hasty):
    random = np.random.default_rng(0)
    zinc = random.uniform(30, 70, 80)
    X = pd.DataFrame({"zinc": zinc, "copper": zinc / 2 + random.normal(0, 1, 80)})
    model = DiCoMRegressor(effort=0.05, random_state=0).fit(X, 2 * X["copper"] + random.normal(0, 1, 80))
    (found,) = model.fill(pd.DataFrame({"zinc": [50], "copper": [90]})).itertuples()
    assert "mistyped" in found.caution
    assert found.lower < 2 * 25 < 2 * 90 < found.upper
