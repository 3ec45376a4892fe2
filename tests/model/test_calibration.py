import numpy as np
import pytest
from held_out_errors import conformal_bound, residuals
from scipy.stats import halfnorm, norm

from probdicom.model.calibration import check_level
from probdicom.model.errors import ErrorDistribution


def test_the_conformal_bound_is_the_right_order_statistic():
    errors = np.random.default_rng(0).permutation(np.arange(1.0, 20))
    assert [conformal_bound(level, errors) for level in (0.5, 0.9, 0.95)] == pytest.approx([10, 18, 19])
    with pytest.raises(ValueError, match="96 % interval needs 24 held-out labels, and there are 19"):
        check_level(0.96, residuals(errors), [])
    with pytest.raises(ValueError, match="between 0 and 1"):
        check_level(90, residuals(errors), [])


def test_an_interval_leans_with_skewed_errors_but_not_away_from_shifted_ones():
    normal, rows = norm.ppf(np.arange(1, 200) / 200), np.arange(199)
    skewed = np.exp(normal / 2) - np.exp(normal / 2).mean()
    lower, upper = ErrorDistribution.fit(skewed, rows, np.ones(199), centred=True).interval(0.9)
    assert upper > -1.3 * lower
    assert np.mean((lower <= skewed) & (skewed <= upper)) == pytest.approx(0.9, abs=0.011)
    lower, upper = ErrorDistribution.fit(normal - 0.7, rows, np.ones(199), centred=True).interval(0.9)
    assert upper == pytest.approx(-lower, rel=0.01)


@pytest.mark.parametrize("shared", [0, 0.9, 1])
def test_intervals_hold_for_a_new_group_however_much_its_rows_err_together(shared):
    random, group, coverages = np.random.default_rng(0), np.arange(200) // 20, []
    for _ in range(500):
        errors = shared**0.5 * random.normal(size=10)[group] + (1 - shared) ** 0.5 * random.normal(size=200)
        coverages.append(halfnorm.cdf(conformal_bound(0.9, errors, group=group)))
    assert 0.895 < np.mean(coverages) < 0.925
    check_level(0.99, residuals(errors, group=group), findings := [])
    assert len(findings) == 1
    assert "only with 99 groups of labels, and there are 10" in findings[0]


def test_under_a_curved_link_errors_that_nobody_has_seen_do_not_decide_the_mean():
    errors = np.random.default_rng(0).normal(0, 0.5, 240) + 3 * (np.arange(240) < 12)
    fitted = ErrorDistribution.fit(errors, np.arange(240), np.ones(240), centred=False)
    nodes, weights = fitted.quadrature
    assert 0.5 < weights @ np.exp(nodes) / np.exp(errors).mean() < 2  # that is Duan's smearing estimate
    shares = np.array([1e-5, 0.05, 0.5, 0.999, 1 - 1e-7])
    np.testing.assert_allclose(fitted.cdf(fitted.icdf(shares)), shares)


def test_an_interval_reaches_a_few_labels_that_all_jump_the_same_way():
    random = np.random.default_rng(0)
    errors = random.normal(0, 0.3, 21_000) + (random.random(21_000) < 0.1) * random.uniform(1, 4, 21_000)
    lower, upper = ErrorDistribution.fit(errors[:1000], np.arange(1000), np.ones(1000), centred=False).interval(0.9)
    assert [np.mean(errors < lower), np.mean(errors > upper)] == pytest.approx([0.05, 0.05], abs=0.02)
