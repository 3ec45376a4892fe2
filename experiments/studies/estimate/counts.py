"""The part of `estimate.py` on limits: each row's chance of being above one, and the number of rows that are."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from probdicom import DiCoMRegressor
from studies.scoring import LEVEL, calibration_by_band, chance_bands

# Of the rows. Each draw of labels gets its own limit in each range, since the few groups of one table may be lucky or
# unlucky at any one limit.
SHARES_ABOVE = {"2 to 10 %": (0.02, 0.1), "20 to 50 %": (0.2, 0.5)}
_WHOLE = "(all)"


def check(
    model: DiCoMRegressor, X: pd.DataFrame, known: np.ndarray, y: np.ndarray, by: str, seed: int
) -> list[dict[str, Any]]:
    """For each limit, compare a fit's chances and its counts, whole and `by` a column, with the true labels `y`."""
    blank, found = np.isnan(known), []
    for share, ends in SHARES_ABOVE.items():
        limit = float(np.quantile(y, 1 - np.random.default_rng(seed).uniform(*ends)))
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            counts = model.estimate(X, known, X[by].to_numpy(), LEVEL, margins=True, above=limit)
            chances = model.fill(X[blank], above=limit).chance_above.to_numpy()
        is_above = pd.Series(y > limit)
        truth = np.r_[is_above.sum(), is_above.groupby(X[by]).sum()[counts.index[1:]]]
        covers = (counts.count_above_lower <= truth) & (truth <= counts.count_above_upper)
        lower, upper = labels_alone(known[~blank] > limit, len(y))
        found.append(
            {
                "share": share,
                "covers": bool(covers[_WHOLE]),
                "groups_cover": float(covers.drop(_WHOLE).mean()),
                "width": float(counts.count_above_upper[_WHOLE] - counts.count_above_lower[_WHOLE]),
                "alone_covers": bool(lower <= truth[0] <= upper),
                "alone_width": upper - lower,
                "bands": chance_bands(chances, y[blank] > limit),
            }
        )
    return found


def labels_alone(is_above: np.ndarray, rows: int) -> tuple[float, float]:
    """Return Wilson's interval for how many of all `rows` are above the limit, corrected for a finite table."""
    labels, share = len(is_above), is_above.mean()
    factor = ndtri((1 + LEVEL) / 2) ** 2 / labels * (rows - labels) / (rows - 1)
    margin = np.sqrt(factor * share * (1 - share) + factor**2 / 4)
    lower, upper = rows * (share + factor / 2 + np.array([-margin, margin])) / (1 + factor)
    return float(lower), float(upper)


def tables(cells: list[dict[str, Any]]) -> dict[str, pd.DataFrame]:
    """Tabulate the counts' coverage and relative width, and the chances' calibration."""
    results = pd.DataFrame([cell | limit for cell in cells for limit in cell["limits"]])
    counts = results.groupby(["dataset", "share"], sort=False)[
        ["covers", "alone_covers", "groups_cover", "width", "alone_width"]
    ].mean()
    counts["width / labels alone"] = counts.pop("width") / counts.pop("alone_width")
    chances = [
        calibration_by_band(list(zip(runs.seed, runs.bands, strict=True))).assign(dataset=dataset)
        for dataset, runs in results.groupby("dataset", sort=False)
    ]
    return {"counts": counts.reset_index(), "chances": pd.concat(chances)}
