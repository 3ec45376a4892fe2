"""Logarithms of skewed inputs."""

import numpy as np
from scipy.stats import skew

from probdicom.columns.skew import Logarithms

NORMAL = np.random.default_rng(0).normal(size=1000)


def test_only_skewed_columns_change_and_those_lose_their_skew():
    one_wild_cell = np.r_[1e6, NORMAL[1:]]
    X = np.c_[np.exp(NORMAL), 7 - 1e9 * np.exp(NORMAL), NORMAL, one_wild_cell, NORMAL > 2]
    mapped = Logarithms.fit(X)(X)
    np.testing.assert_array_equal(mapped[:, 2:], X[:, 2:])
    np.testing.assert_allclose(mapped[:, 1], -mapped[:, 0], atol=1e-9)  # whatever the unit and the sign
    assert abs(skew(mapped[:, 0])) < 0.2
    assert np.corrcoef(mapped[:, 0], NORMAL)[0, 1] > 0.995


def test_values_beyond_the_fitted_ones_stay_finite_and_in_order():
    new = np.array([[-1e300], [-1], [0], [0.5], [1e3], [1e300]])
    mapped = Logarithms.fit(np.exp(NORMAL)[:, None])(new)[:, 0]
    assert np.isfinite(mapped).all()
    assert (np.diff(mapped) > 0).all()
