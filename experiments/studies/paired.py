"""Comparing two methods on the same splits."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import t as student


class Difference(NamedTuple):
    """A mean of paired differences, its standard error, and the half width of its 95 % interval."""

    mean: float
    error: float
    margin: float

    @classmethod
    def of(cls, differences: pd.Series | pd.DataFrame) -> "Difference":
        """A row per seed and a column per task. The tasks are fixed, so only the seeds' scatter is error."""
        table = pd.DataFrame(differences).dropna(axis="columns", how="all")
        variances = table.sem() ** 2 / table.shape[1] ** 2
        total = variances.sum(skipna=False)
        freedom = total**2 / (variances**2 / (table.count() - 1)).sum() if total > 0 else 1  # Welch–Satterthwaite
        return cls(table.mean().mean(), math.sqrt(total), student.ppf(0.975, freedom) * math.sqrt(total))

    def verdict(self, sign: int = 1) -> str:
        """On the claim that the difference has this sign, by a two-sided t test at 5 %."""
        if math.isnan(self.margin):
            return "needs two seeds"
        if abs(self.mean) <= self.margin:
            return "within noise"
        return "holds" if self.mean * sign > 0 else "does not hold"

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}}" + ("" if math.isnan(self.error) else f" ± {self.error:{spec.lstrip('+')}}")


def ratio(ratios: pd.Series | pd.DataFrame) -> str:
    """The geometric mean of paired ratios, ± its standard error."""
    log = Difference.of(np.log(ratios))
    return f"{log._replace(mean=np.exp(log.mean), error=np.exp(log.mean) * log.error):.3f}"


def verdicts(scores: pd.DataFrame, claims: Iterable[tuple[str, Any, Any]], sign: int, digits: int) -> pd.DataFrame:
    """Judge each (claim, better, worse) whose methods both ran. `scores` is seeds × methods; `sign` −1 for errors."""
    rows = []
    for claim, better, worse in claims:
        if better in scores and worse in scores:
            gap = Difference.of(scores[better] - scores[worse])
            rows.append((claim, f"{better} − {worse}", f"{gap:+.{digits}f}", gap.verdict(sign)))
    return pd.DataFrame(rows, columns=["claim", "comparison", "difference", "verdict"])
