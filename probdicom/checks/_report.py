"""Comparisons of an estimate with an analytic value, and their verdicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm

from probdicom.checks._arviz import Draws, monte_carlo_error

FALSE_ALARM_RATE = 0.001  # of a whole report, when every claim in it is true

Relation = Literal["=", "<=", ">="]


@dataclass(frozen=True)
class Check:
    """The claim `estimate relation analytic`. `error` is the estimate's Monte Carlo standard error.

    With no error the comparison is exact, as suits a limit on a diagnostic.
    """

    name: str
    analytic: float
    estimate: float
    error: float = 0.0
    relation: Relation = "="

    def __post_init__(self) -> None:
        if self.relation not in ("=", "<=", ">="):
            raise ValueError(f"relation must be '=', '<=' or '>='; got {self.relation!r}.")
        if self.error < 0:
            raise ValueError(f"error is a standard error and cannot be negative; got {self.error}.")

    @classmethod
    def from_draws(
        cls,
        name: str,
        analytic: float,
        draws: ArrayLike,
        statistic: Literal["mean", "sd"] = "mean",
        relation: Relation = "=",
    ) -> "Check":
        """Compare the mean or the standard deviation of `draws`, (draws,) or (chains, draws), with `analytic`."""
        values = np.atleast_2d(np.asarray(draws)).astype(float)
        if statistic not in ("mean", "sd"):
            raise ValueError(f"statistic must be 'mean' or 'sd'; got {statistic!r}.")
        if values.ndim != 2 or values.size < 50:
            raise ValueError(
                f"A Monte Carlo error needs 50 draws or more, as (draws,) or (chains, draws); got {np.shape(draws)}."
            )
        estimate = values.mean() if statistic == "mean" else values.std(ddof=1)
        return cls(name, float(analytic), float(estimate), monte_carlo_error(values, statistic), relation)

    def passes(self, tolerance: float) -> bool:
        """Whether the claim holds to within `tolerance` standard errors. A value that is not finite fails."""
        difference = self.estimate - self.analytic
        excess = {"=": abs(difference), "<=": difference, ">=": -difference}[self.relation]
        return math.isfinite(difference + self.error) and bool(excess <= tolerance * self.error)


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """Checks that are judged together, and the draws behind them. It prints as a table and is true if all pass."""

    checks: Sequence[Check]
    draws: Draws = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.checks:
            raise ValueError("A report needs at least one check.")

    @property
    def tolerance(self) -> float:
        """The standard errors that each estimate may miss by: Bonferroni's share of the false-alarm rate."""
        comparisons = sum(check.error > 0 for check in self.checks)
        return float(norm.isf(FALSE_ALARM_RATE / (2 * max(comparisons, 1))))

    @property
    def failures(self) -> list[Check]:
        tolerance = self.tolerance
        return [check for check in self.checks if not check.passes(tolerance)]

    @property
    def exit_status(self) -> int:
        return 0 if self else 1

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        tolerance, width = self.tolerance, max(len(check.name) for check in self.checks)

        def line(name: str, estimate: str, relation: str, analytic: str, error: str, verdict: str) -> str:
            return f"{name:<{width}} {estimate:>11} {relation:>2} {analytic:>11} {error:>9}  {verdict}"

        lines = [line("", "estimate", "", "analytic", "MC error", "verdict")]
        for check in self.checks:
            error = f"{check.error:.2g}" if check.error else "-"
            verdict = "ok" if check.passes(tolerance) else "FAIL"
            lines.append(
                line(check.name, f"{check.estimate:.5g}", check.relation, f"{check.analytic:.5g}", error, verdict)
            )
        passed = len(self.checks) - len(self.failures)
        return "\n".join([*lines, f"{passed} of {len(self.checks)} checks pass, within {tolerance:.1f} MC errors."])
