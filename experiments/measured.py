"""Labels as they are measured: skewed, censored, and several targets that different rows have.

skewed compares with an earlier --revision, censored with two habits, and targets needs --nirsoil
(see docs/results/labels.md).
"""

import sys
from functools import partial
from pathlib import Path

import pandas as pd
from studies import study
from studies.measured.cells import METHODS, OURS, run
from studies.paired import ratio
from studies.rivals.earlier import EARLIER, archive

DATASETS = {
    "skewed": ["CPS1988", "NMES1988", "diamonds"],
    "censored": ["concrete", "diamonds", "deliveries", "computers"],
    "targets": ["NIRsoil"],
}
_SHARES = {"coverage": "covers", "below": "misses below", "above": "misses above", "negative": "negative bounds"}


def report(results: pd.DataFrame) -> pd.DataFrame:
    """Of one question. Ratios are of probdicom's score to that row's, paired by split."""
    keys, table = ["dataset", *results.columns.intersection(["rows"])], {}
    for key, runs in results.groupby(keys, sort=False):
        ours = runs[runs.method == OURS].set_index("seed")
        for method, own in runs.set_index("seed").groupby("method", sort=False):
            row = {"splits": len(own), "RMSE": f"{own.rmse.mean():.4g}"}
            if method != OURS:
                row |= {f"{name} ratio": ratio(ours[name] / own[name]) for name in ("rmse", "interval_score")}
            table[*key, method] = row | {title: f"{own[name].mean():.1%}" for name, title in _SHARES.items()}
    return pd.DataFrame.from_dict(table, orient="index").fillna("")


def main(argv: list[str] | None = None) -> int:
    parser = study.argument_parser(__doc__, seeds=range(20, 201, 20), out="results/measured")
    parser.add_argument("--questions", nargs="+", choices=METHODS, default=["skewed", "censored"])
    parser.add_argument("--datasets", nargs="+", metavar="NAME", help="as in rivals.py (default: each question's own)")
    parser.add_argument("--labels", type=study.at_least(20), default=200, metavar="N", help="(default: 200)")
    parser.add_argument("--revision", metavar="COMMIT", help="an earlier one to compare with, on skewed labels")
    parser.add_argument("--nirsoil", type=Path, metavar="CSV", help="the columns Nt, Ciso and CEC, and the spectrum's")
    parser.add_argument("--effort", type=float, default=1.0, help="the estimator's effort (default: 1)")
    study.add_jobs(parser)
    args = parser.parse_args(argv)
    if "targets" in args.questions and not (args.nirsoil and args.nirsoil.is_file()):
        parser.error("the question of targets needs --nirsoil to name a file")
    if args.revision:
        with study.exit_on_bad_input():
            archive(args.revision)
    cells = [
        {"question": question, "dataset": dataset, "method": method, "seed": seed}
        for question in args.questions
        for seed in args.seeds
        for dataset in (question != "targets" and args.datasets) or DATASETS[question]
        for method in METHODS[question]
        if args.revision or method != EARLIER
    ]
    settings = {"labels": args.labels, "revision": args.revision, "effort": args.effort}
    fit = partial(run, nirsoil=args.nirsoil, device=str(args.device), **settings)
    finished, status = study.run_cells(fit, cells, settings, args)
    results = pd.DataFrame([cell | part for cell in finished for part in cell.pop("found", [{}])])
    for question, own in results.groupby("question", sort=False):
        print(f"\n{question}", report(own.dropna(axis=1, how="all")).to_string(), sep="\n")
    study.write(args.out, results=results)
    return status


if __name__ == "__main__":
    sys.exit(main())
