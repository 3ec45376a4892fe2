"""The table and the figure of `suggest.py`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from studies.paired import ratio
from studies.suggest.cell import RANDOM


def summary(results: pd.DataFrame) -> pd.DataFrame:
    """A row per method and table, and one for all tables. Ratios are geometric means over seeds."""
    rows = []
    for method, runs in _against_random(results).groupby("method", sort=False):
        for dataset, own in [*runs.groupby("dataset", sort=False), ("all", runs)]:
            own = own.set_index(["seed", "dataset"])
            errors = {name: own[f"{name}_rmse"] / own.blanks_rmse for name in ("held_out", "weighted", "stated")}
            rows.append(
                {"method": method, "dataset": dataset, "runs": len(own), "RMSE / random's": ratio(own.gain.unstack())}
                | {"90 % covers": f"{own.coverage.mean():.1%}"}
                | {f"{name} / true error": f"{np.exp(np.log(each).mean()):.2f}" for name, each in errors.items()}
                | {"mean covered": f"{own.true_mean.between(own.mean_lower, own.mean_upper).sum()} of {len(own)}"}
                | {"mean's width / random's": ratio(own.wider.unstack())}
            )
    return pd.DataFrame(rows)


def figure(results: pd.DataFrame) -> Figure:
    runs, tables = _against_random(results), list(results.dataset.unique())
    figure = Figure(figsize=(9, 1.6 + 0.45 * len(tables)), layout="constrained")
    error, coverage = figure.subplots(1, 2, sharey=True)
    for offset, (method, own) in zip((-0.2, 0, 0.2), runs.groupby("method", sort=False), strict=False):
        for axes, column in (error, "gain"), (coverage, "coverage"):
            values = own.groupby("dataset")[column].agg(["mean", "sem"]).reindex(tables)
            places, label = np.arange(len(tables)) + offset, method if axes is error else None
            axes.errorbar(values["mean"], places, xerr=values["sem"].fillna(0), fmt="o", ms=4, label=label)
    error.axvline(1, color="black", linewidth=1)
    coverage.axvspan(0.86, 0.94, color="0.92", zorder=0)
    error.set_yticks(range(len(tables)), tables)
    error.set(xlabel="test RMSE over that of random labels, ± one standard error", ylim=(len(tables) - 0.5, -0.5))
    coverage.set(xlabel="share of the blanks that 90 % intervals hold")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _against_random(results: pd.DataFrame) -> pd.DataFrame:
    results = results.eval("width = mean_upper - mean_lower")
    random = results[results.method == RANDOM].set_index(["dataset", "seed"])[["rmse", "width"]].add_prefix("random_")
    return results.join(random, ["dataset", "seed"]).eval("gain = rmse / random_rmse \n wider = width / random_width")
