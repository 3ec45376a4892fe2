import math

import numpy as np
import pytest

from probdicom.checks import Check, Report


@pytest.mark.parametrize(
    ("relation", "verdicts"), [("=", [False, True, False]), ("<=", [True, True, False]), (">=", [False, True, True])]
)
def test_verdict_follows_the_relation_and_the_error(relation, verdicts):
    assert [bool(Report([Check("c", 1, estimate, 0.1, relation)])) for estimate in (0.6, 1.3, 1.4)] == verdicts


@pytest.mark.parametrize("relation", ["=", "<=", ">="])
@pytest.mark.parametrize(("estimate", "error"), [(math.nan, 1), (0, math.nan), (0, math.inf), (-math.inf, 1)])
def test_values_that_are_not_finite_fail(estimate, error, relation):
    assert not Report([Check("c", 0, estimate, error, relation)])


def test_true_claims_rarely_raise_an_alarm_however_many_they_are():
    noise = np.random.default_rng(0).normal(size=(300, 200))
    alarms = sum(not Report([Check("c", 0, estimate, 1) for estimate in row]) for row in noise)
    assert alarms <= 2  # three errors for each would raise about 125


def test_one_failure_shows_in_the_table_and_the_exit_status():
    right, wrong = Check("right", 1, 1.01, 0.02), Check("wrong", 2, 2.5, 0.03)
    report = Report([right, wrong])
    assert (report.failures, report.exit_status, Report([right]).exit_status) == ([wrong], 1, 0)
    rows = [line.split() for line in str(report).splitlines()[1:3]]
    assert rows == [["right", "1.01", "=", "1", "0.02", "ok"], ["wrong", "2.5", "=", "2", "0.03", "FAIL"]]


def test_error_from_draws_allows_for_autocorrelation():
    draws = np.random.default_rng(0).normal(3, 2, size=4000)
    mean, sd = Check.from_draws("c", 3, draws), Check.from_draws("c", 2, draws, "sd")
    assert Report([mean, sd])
    assert (mean.error, sd.error) == pytest.approx((2 / 4000**0.5, 2 / 8000**0.5), rel=0.15)
    assert Check.from_draws("c", 3, draws.repeat(10)).error == pytest.approx(mean.error, rel=0.15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Report([]), "at least one check"),
        (lambda: Check("c", 0, 0, 1, "<"), "relation"),
        (lambda: Check("c", 0, 0, -1), "negative"),
        (lambda: Check.from_draws("c", 0, [1.0, 2.0]), "50 draws"),
        (lambda: Check.from_draws("c", 0, np.arange(100), "median"), "statistic"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
