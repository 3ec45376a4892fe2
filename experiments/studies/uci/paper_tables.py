"""The paper's studies: the methods that each needs, its tables, and a verdict on each of its claims."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from studies.paired import Difference
from studies.scoring import notes
from studies.study import mean_and_deviation
from studies.uci.report import PAPER, PAPER_BASELINES

PAPER_VIEWS = pd.read_csv(Path(__file__).with_name("paper_views.csv"), comment="#", index_col=[0, 1, 2])
VIEWS = (2, 4, 8)
ABLATIONS = {
    "ablation-1": "augmentation helps",
    "ablation-2": "diversity helps",
    "ablation-3": "consistency helps",
    "ablation-2-3": "diversity and consistency together help",
    "ablation-4": "consistency beats diversity on unlabelled rows",
}
Tables = Iterator[tuple[str, pd.DataFrame]]


class Claim(NamedTuple):
    """That going from `baseline` to `new` lowers `quantity` (sign 1) or raises it (−1)."""

    text: str
    baseline: str
    new: str
    sign: int = 1
    quantity: str = "rmse"


class Study(NamedTuple):
    methods: Sequence[str]  # to run
    tables: Callable[[pd.DataFrame], Tables]  # from the results of one label budget
    claims: Sequence[Claim]


def reduction(results: pd.DataFrame, baseline: str, new: str, quantity: str = "rmse") -> pd.DataFrame:
    """The paper's equation 11 for each split (seeds × tasks), such that a task's mean is that of its means."""
    old, changed = (_by_split(results, method, quantity) for method in (baseline, new))
    return 100 * (old - changed) / old[(old - changed).notna()].mean()


def comparison(results: pd.DataFrame) -> Tables:
    yield "Test RMSE (Tables 6 and 8)", _rmse(results, STUDIES["comparison"].methods)


def ablation(results: pd.DataFrame) -> Tables:
    yield "Ablations, test RMSE (Tables 1 and 9)", _rmse(results, ["dicom-n-2", *ABLATIONS])


def views(results: pd.DataFrame) -> Tables:
    yield "More views, test RMSE (Tables 7 and 10)", _rmse(results, STUDIES["views"].methods)
    medians = {m: _kappa_ratios(results, m).median().map("{:+.1f}".format) for m in VIEWS}
    rows = {f"M = {m}": _beside(medians[m], _printed(results, "kappa_ratio", m), "+.1f") for m in VIEWS}
    yield "Median of the chosen log₁₀(κ_div / κ_csc) (Table 2)", pd.DataFrame(rows).T


def branches(results: pd.DataFrame) -> Tables:
    rows = {}
    for quantity, name in ("rmse", "RMSE"), ("seconds", "time"):
        for count in VIEWS:
            splits = reduction(results, f"dicom-n-{count}", f"dicom-b-{count}", quantity)
            ours = pd.Series({task: f"{Difference.of(splits[task].dropna()):+.0f}" for task in _complete(splits)})
            rows[f"{name}, M = {count}"] = _beside(ours, _printed(results, quantity, count), "+.0f")
    yield "From DiCoM-N to DiCoM-B, % reduction ± paired standard error (Tables 3 and 11)", pd.DataFrame(rows).T


STUDIES = {
    "comparison": Study(
        ["supervised", *PAPER_BASELINES, "dicom-n-2", "dicom-b-2"],
        comparison,
        [Claim(f"DiCoM beats {name}", name, "dicom-n-2") for name in ["supervised", *PAPER_BASELINES]],
    ),
    "ablation": Study(
        list(ABLATIONS),  # the cell of the κ ablations gives dicom-n-2 too
        ablation,
        [Claim(text, "dicom-n-2", name, -1) for name, text in ABLATIONS.items()],
    ),
    "views": Study(
        [f"dicom-n-{count}" for count in VIEWS],
        views,
        [Claim("4 views beat 2", "dicom-n-2", "dicom-n-4"), Claim("8 views beat 4", "dicom-n-4", "dicom-n-8")],
    ),
    "branches": Study(
        [f"dicom-{kind}-{count}" for count in VIEWS for kind in "nb"],
        branches,
        [Claim(f"N beats B at M = {m}", f"dicom-n-{m}", f"dicom-b-{m}", -1) for m in VIEWS]
        + [Claim("N is faster at M = 2", "dicom-n-2", "dicom-b-2", -1, "seconds")]
        + [Claim(f"B is faster at M = {m}", f"dicom-n-{m}", f"dicom-b-{m}", 1, "seconds") for m in VIEWS[1:]],
    ),
}


def report(names: Sequence[str], results: pd.DataFrame) -> str:
    """Markdown. A method whose cells all failed leaves a gap."""
    parts = ["Mean ± deviation over seeds, and the paper's figure in brackets.", *notes(results)]
    for labels, runs in results.groupby("labels", sort=False):
        parts.append(f"## {labels} labels")
        for name in names:
            for title, table in STUDIES[name].tables(runs):
                parts += [title, _markdown(table.reindex(columns=runs.dataset.unique()))]
        parts += [
            "Claims: the mean over tasks of the % reduction (equation 11) ± its paired standard error. "
            "Each verdict is a t test at 5 %, not corrected for their number. † lies outside our 95 % interval.",
            _markdown(_verdicts(names, runs)),
        ]
    return "\n\n".join(parts) + "\n"


def _verdicts(names: Sequence[str], results: pd.DataFrame) -> pd.DataFrame:
    rows = {}
    for claim in (claim for name in names for claim in STUDIES[name].claims):
        splits = reduction(results, claim.baseline, claim.new, claim.quantity)
        if tasks := _complete(splits):
            ours, paper = Difference.of(splits), _printed_reduction(results, claim).reindex(tasks).mean(skipna=False)
            rows[claim.text] = [f"{claim.baseline} → {claim.new}", *_judged(ours, paper, claim.sign)]
    if "views" in names and _complete(rise := _kappa_ratios(results, 8) - _kappa_ratios(results, 2)):
        paper = (_printed(results, "kappa_ratio", 8) - _printed(results, "kappa_ratio", 2)).mean(skipna=False)
        rows["κ_div / κ_csc grows with M"] = ["rise of its log₁₀, M = 2 → 8", *_judged(Difference.of(rise), paper, 1)]
    return pd.DataFrame.from_dict(rows, orient="index", columns=["measure", "ours", "paper", "verdict"])


def _judged(ours: Difference, paper: float, sign: int) -> list[str]:
    """A claim can hold, or be within noise, though the paper's size is ruled out."""
    printed = "" if np.isnan(paper) else f"{paper:+.1f}" + ("†" if abs(ours.mean - paper) > ours.margin else "")
    return [f"{ours:+.1f}", printed, ours.verdict(sign)]


def _rmse(results: pd.DataFrame, methods: Sequence[str]) -> pd.DataFrame:
    ours = {name: results[results.method == name].groupby("dataset").rmse.agg(mean_and_deviation) for name in methods}
    return pd.DataFrame({name: _beside(ours[name], _printed_rmse(results, name), ".3f") for name in methods}).T


def _by_split(results: pd.DataFrame, method: str, quantity: str) -> pd.DataFrame:
    return results[results.method == method].pivot(index="seed", columns="dataset", values=quantity)


def _complete(splits: pd.DataFrame) -> list[str]:
    return list(splits.columns[splits.notna().any()])


def _kappa_ratios(results: pd.DataFrame, count: int) -> pd.DataFrame:
    diversity, consistency = (_by_split(results, f"dicom-n-{count}", name) for name in ("kappa_div", "kappa_csc"))
    return np.log10(diversity / consistency.where(consistency > 0))


def _printed(results: pd.DataFrame, quantity: str, count: int) -> pd.Series:
    keys = [(quantity, results.labels.iloc[0], task) for task in results.dataset.unique()]
    return PAPER_VIEWS[str(count)].reindex(keys).droplevel([0, 1])


def _printed_rmse(results: pd.DataFrame, method: str) -> pd.Series:
    keys = [(task, results.labels.iloc[0], method) for task in results.dataset.unique()]
    return PAPER.rmse.reindex(keys).droplevel([1, 2])


def _printed_reduction(results: pd.DataFrame, claim: Claim) -> pd.Series:
    if claim.new.startswith("dicom-b"):
        return _printed(results, claim.quantity, int(claim.new.rpartition("-")[2]))
    return 100 * (1 - _printed_rmse(results, claim.new) / _printed_rmse(results, claim.baseline))


def _beside(ours: pd.Series, paper: pd.Series, spec: str) -> pd.Series:
    brackets = {task: f" ({value:{spec}})" for task, value in paper.dropna().items()}
    return pd.Series({task: text + brackets.get(task, "") for task, text in ours.items()}, dtype=object)


def _markdown(table: pd.DataFrame) -> str:
    rows = [["", *table.columns], ["---"] * (table.shape[1] + 1), *table.astype(object).fillna("").itertuples()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
