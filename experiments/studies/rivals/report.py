"""The tables and the figure of `rivals.py`."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from studies import scoring
from studies.paired import ratio
from studies.rivals.earlier import EARLIER
from studies.rivals.estimator import ESTIMATOR, LABELLED_ONLY, SHIFTED
from studies.rivals.tools import RIVALS
from studies.scoring import KEYS

_TIMES = ("seconds", "cpu_seconds")


def ablation_rows(cells: list[dict[str, Any]]) -> pd.DataFrame:
    """A row per fit and ablation: its test RMSE, and that of the `whole` estimator."""
    rows = [
        [*(cell[key] for key in KEYS), name, rmse, cell["rmse"]]
        for cell in cells
        for name, rmse in cell.get("ablations", {}).items()
    ]
    return pd.DataFrame(rows, columns=[*KEYS, "ablation", "rmse", "whole"])


def report(results: pd.DataFrame, ablations: pd.DataFrame) -> str:
    summary = scoring.summary(
        results, width=("width", "mean"), **{name: (name, "mean") for name in _TIMES}
    ).reset_index()
    parts = [
        "Mean ± deviation over seeds.",
        summary.round({"width": 3} | dict.fromkeys(_TIMES, 1)).to_string(index=False),
    ]
    for labels, runs in results.groupby("labels", sort=False):
        parts += [f"\nWith {labels} labels", *_against_rivals(runs), *_ablations(ablations[ablations.labels == labels])]
    return "\n".join(parts + scoring.notes(results))


def figure(results: pd.DataFrame) -> Figure:
    """Each method's RMSE over that of the first method, on the same splits."""
    rmse = results.pivot_table("rmse", ["labels", "dataset", "seed"], "method", sort=False)
    ratios = np.log(rmse.div(rmse.iloc[:, 0], axis=0)).iloc[:, 1:].groupby(["labels", "dataset"], sort=False)
    means, errors = ratios.mean(), ratios.sem()
    figure = Figure(figsize=(7, 1.6 + 0.5 * len(means)), layout="constrained")
    axes = figure.add_subplot(xlabel=f"test RMSE over that of {rmse.columns[0]}, ± one standard error")
    for offset, method in zip(np.linspace(-0.2, 0.2, means.shape[1]), means, strict=True):
        factor = np.exp(means[method])
        axes.errorbar(factor, np.arange(len(means)) + offset, xerr=factor * errors[method], fmt="o", ms=4, label=method)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(means)), [f"{dataset}, {labels} labels" for labels, dataset in means.index])
    axes.invert_yaxis()
    if means.shape[1]:
        figure.legend(loc="outside upper center", ncols=5, frameon=False)
    return figure


def _against_rivals(runs: pd.DataFrame) -> list[str]:
    own, rivals = runs[runs.method == ESTIMATOR].set_index(["dataset", "seed"]), runs[runs.method.isin(list(RIVALS))]
    if own.empty:
        return []
    lines = [_ratio("width over that of constant width", own.width, own.constant_width)]
    lines.append(_ratio("held-out RMSE over test RMSE", own.held_out_rmse, own.rmse))
    lines.append(f"90 % intervals cover {own.coverage.mean():.1%}")
    for method, other in runs[runs.method.isin([EARLIER, *RIVALS])].set_index(["dataset", "seed"]).groupby("method"):
        lines += [
            _ratio(f"{name} of {method} over ours", other[name], own[name]) for name in ("rmse", "width", *_TIMES)
        ]
    if not rivals.empty:
        best = rivals.groupby(["dataset", "method"]).rmse.mean().groupby("dataset").idxmin()
        rival = rivals.set_index(["dataset", "method"]).loc[list(best)].reset_index().set_index(["dataset", "seed"])
        lines.append("best rivals: " + ", ".join(f"{dataset} {method}" for dataset, method in best))
        lines += [_ratio(f"{name} over the best rival's", own[name], rival[name]) for name in ("rmse", "width")]
    return lines


def _ablations(ablations: pd.DataFrame) -> list[str]:
    lines = []
    for (method, name), runs in ablations.set_index(["dataset", "seed"]).groupby(["method", "ablation"], sort=False):
        if method == ESTIMATOR:
            lines.append(_ratio(f"rmse {name}, over the whole", runs.rmse, runs.whole))
        elif name == LABELLED_ONLY:
            lines.append(_ratio(f"rmse with {SHIFTED} unlabelled rows, over that with none", runs.whole, runs.rmse))
    return lines


def _ratio(title: str, ours: pd.Series, theirs: pd.Series) -> str:
    """The geometric mean over tables and seeds, paired by split, with its standard error; then each table's."""
    ratios = (ours / theirs).dropna().unstack("dataset")
    return f"{title}: {ratio(ratios)} ({', '.join(f'{name} {ratio(ratios[name])}' for name in ratios)})"
