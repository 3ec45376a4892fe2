"""The tables and the figure of `rivals.py`."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from studies import study
from studies.paired import Difference
from studies.rivals.data import TASKS
from studies.rivals.estimator import ESTIMATOR, LABELLED_ONLY, SHIFTED
from studies.rivals.tools import RIVALS
from studies.uci.report import PARKINSONS_NOTE

KEYS = ["dataset", "method", "labels", "seed"]
REFERENCE_SEEDS = list(range(20, 201, 20))
BEST_RIVAL = {  # the project's yardstick: the best rival's mean test RMSE on the reference seeds, by number of labels
    100: pd.Series([0.321, 2.95, 0.117, 0.689, 0.838], TASKS),
    300: pd.Series([0.308, 1.224, 0.103, 0.633, 0.788], TASKS),
    600: pd.Series([0.300, 0.737, 0.099, 0.601, 0.746], TASKS),
}


def ablation_rows(cells: list[dict[str, Any]]) -> pd.DataFrame:
    """A row per fit and ablation: its test RMSE, and that of the `whole` estimator."""
    rows = [
        [*(cell[key] for key in KEYS), name, rmse, cell["rmse"]]
        for cell in cells
        for name, rmse in cell.get("ablations", {}).items()
    ]
    return pd.DataFrame(rows, columns=[*KEYS, "ablation", "rmse", "whole"])


def report(results: pd.DataFrame, ablations: pd.DataFrame) -> str:
    parts = ["Mean ± deviation over seeds.", _summary(results)]
    for labels, runs in results.groupby("labels", sort=False):
        parts += [f"\nWith {labels} labels", *_against_rivals(runs), *_against_yardstick(runs)]
        parts += _ablations(ablations[ablations.labels == labels])
    return "\n".join(parts + ([PARKINSONS_NOTE] if "parkinsons" in set(results.dataset) else []))


def figure(results: pd.DataFrame) -> Figure:
    """Each method's RMSE over that of the first method, on the same splits."""
    rmse = results.pivot_table("rmse", ["labels", "dataset", "seed"], "method", sort=False)
    ratios = np.log(rmse.div(rmse.iloc[:, 0], axis=0)).iloc[:, 1:].groupby(["labels", "dataset"], sort=False)
    means, errors = ratios.mean(), ratios.sem()
    figure = Figure(figsize=(7, 1.6 + 0.5 * len(means)), layout="constrained")
    axes = figure.add_subplot(xlabel=f"test RMSE over that of {rmse.columns[0]}, ± one standard error")
    for offset, method in zip(np.linspace(-0.2, 0.2, means.shape[1]), means, strict=True):
        ratio = np.exp(means[method])
        axes.errorbar(ratio, np.arange(len(means)) + offset, xerr=ratio * errors[method], fmt="o", ms=4, label=method)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(means)), [f"{dataset}, {labels} labels" for labels, dataset in means.index])
    axes.invert_yaxis()
    if means.shape[1]:
        figure.legend(loc="outside upper center", ncols=5, frameon=False)
    return figure


def _summary(results: pd.DataFrame) -> str:
    rows = [
        dict(zip(("labels", "dataset", "method"), key, strict=True))
        | {
            "seeds": len(runs),
            "test RMSE": study.mean_and_deviation(runs.rmse),
            "log density": f"{runs.log_density.mean():.3f}",
            "90 % covers": f"{runs.coverage.mean():.1%}",
            "width": f"{runs.width.mean():.3f}",
            "seconds": f"{runs.seconds.mean():.1f}",
        }
        for key, runs in results.groupby(["labels", "dataset", "method"], sort=False)
    ]
    return pd.DataFrame(rows).to_string(index=False)


def _against_rivals(runs: pd.DataFrame) -> list[str]:
    own, rivals = runs[runs.method == ESTIMATOR].set_index(["dataset", "seed"]), runs[runs.method.isin(list(RIVALS))]
    if own.empty:
        return []
    lines = [_ratio("width over that of constant width", own.width, own.constant_width)]
    lines.append(_ratio("held-out RMSE over test RMSE", own.held_out_rmse, own.rmse))
    if not rivals.empty:
        best = rivals.groupby(["dataset", "method"]).rmse.mean().groupby("dataset").idxmin()
        rival = rivals.set_index(["dataset", "method"]).loc[list(best)].reset_index().set_index(["dataset", "seed"])
        lines.append("best rivals: " + ", ".join(f"{dataset} {method}" for dataset, method in best))
        lines += [_ratio(f"{name} over the best rival's", own[name], rival[name]) for name in ("rmse", "width")]
    return lines


def _against_yardstick(runs: pd.DataFrame) -> list[str]:
    own = runs[(runs.method == ESTIMATOR) & runs.dataset.isin(TASKS)]
    labels = runs.labels.iloc[0]
    if labels not in BEST_RIVAL or set(own.seed) != set(REFERENCE_SEEDS):
        return []
    lines = []
    for budget in {labels: None, 600: None}:
        ratios = (own.groupby("dataset", sort=False).rmse.mean() / BEST_RIVAL[budget]).dropna()
        lines.append(
            f"rmse over the yardstick's at {budget} labels: {np.exp(np.log(ratios).mean()):.3f} ({_each(ratios)})"
        )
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
    logs = np.log(ours / theirs).dropna().unstack("dataset")
    overall = Difference.of(logs)
    each = ", ".join(f"{name} {_factor(Difference.of(logs[name]))}" for name in logs)
    return f"{title}: {_factor(overall)} ({each})"


def _factor(log: Difference) -> str:
    return f"{log._replace(mean=np.exp(log.mean), error=np.exp(log.mean) * log.error):.3f}"


def _each(ratios: pd.Series) -> str:
    return ", ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.items())
