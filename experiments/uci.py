"""The DiCoM paper's experiment on UCI tables: test RMSE from a few hundred labels.

With no arguments it runs a short version in about two minutes. `--protocol paper` is Appendix B in full.
Finished cells are kept in --out, so an interrupted study goes on where it stopped.
"""

import argparse
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import study
import uci_report
from scipy.stats import norm
from uci_data import BUNDLED, available, load_split

from probdicom import DiCoMRegressor
from probdicom.datasets import UCI_TASKS, DataUnavailableError
from probdicom.estimator.methods import parse_method
from probdicom.estimator.regressor import MIN_LABELS, PAPER_GRID


class Protocol(NamedTuple):
    datasets: tuple[str, ...]
    seeds: tuple[int, ...]
    settings: dict[str, Any]  # of DiCoMRegressor


PROTOCOLS = {
    "quick": Protocol(
        UCI_TASKS[:5],
        (20, 40, 60),
        dict(kappa_div=(0.1, 1.0), kappa_csc=(0.1, 1.0), max_epochs=200, patience=60, learning_rate=3e-3),
    ),
    "paper": Protocol(
        UCI_TASKS,
        tuple(range(20, 201, 20)),
        dict(kappa_div=PAPER_GRID, kappa_csc=PAPER_GRID, max_epochs=2000, patience=250, learning_rate=1e-3),
    ),
}
# Suffixes of the Bayesian methods, with the weights of the mutual-learning paper.
DIVERSITIES = {
    "param": {"parameter_diversity": 1.0},
    "feature": {"feature_diversity": 2.0},
    "full": {"parameter_diversity": 1.0, "feature_diversity": 2.0},
}


def method_settings(name: str) -> dict[str, Any]:
    """The estimator's settings for a name in --methods."""
    stem, _, suffix = name.rpartition("-")
    if suffix in DIVERSITIES and stem.startswith("bayes") and parse_method(stem).n_views > 1:
        return {"method": stem, **DIVERSITIES[suffix]}
    parse_method(name)
    return {"method": name}


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = study.argument_parser(__doc__)
    study.add_jobs(parser)
    parser.add_argument("--protocol", choices=PROTOCOLS, default="quick")
    parser.add_argument(
        "--datasets",
        nargs="+",
        choices=(*UCI_TASKS, BUNDLED),
        metavar="NAME",
        help=f"%(choices)s (default: the first five; under the paper's protocol, all but {BUNDLED})",
    )
    parser.add_argument(
        "--methods",
        nargs="+",
        type=_method,
        default=["supervised", "dicom-n-2", "dicom-b-2"],
        metavar="METHOD",
        help="supervised, dicom-n-M, dicom-b-M, bayes-n-M or bayes-b-M, for M views. A Bayesian one may end in "
        "-param, -feature or -full, for diversity between its views' weights, features or both",
    )
    parser.add_argument(
        "--labels", nargs="+", type=study.at_least(MIN_LABELS), metavar="N", help="label budgets (default: 300)"
    )
    return parser.parse_args(argv)


def run_cell(dataset: str, method: str, labels: int, seed: int, **settings: Any) -> dict[str, Any]:
    data = load_split(dataset, labels, seed)
    start = time.perf_counter()
    model = DiCoMRegressor(**method_settings(method), random_state=seed, **settings).fit(data.X_train, data.y_train)
    mean, std = model.predict(data.X_test, return_std=True)
    return {
        "rmse": np.sqrt(np.mean((mean - data.y_test) ** 2)),
        "log_density": norm.logpdf(data.y_test, mean, std).mean(),
        "coverage": np.mean(np.abs(mean - data.y_test) <= norm.ppf(0.95) * std),
        "kappa_div": model.kappa_div_,
        "kappa_csc": model.kappa_csc_,
        "seconds": time.perf_counter() - start,
        "grid": {column: values.tolist() for column, values in model.search_.items()},
    }


def main(argv: list[str] | None = None) -> int:
    args = parse_arguments(argv)
    protocol = PROTOCOLS[args.protocol]
    out = args.out or Path("results", f"uci-{args.protocol}")
    seeds = args.seeds or protocol.seeds
    try:
        tasks = [
            (dataset, labels)
            for dataset in args.datasets or available(protocol.datasets)
            for labels in args.labels or [100 if dataset == BUNDLED else 300]
        ]
        for task in tasks:  # a missing file or too large a budget fails now, not an hour in
            load_split(*task, seeds[0])
    except (DataUnavailableError, ValueError) as error:
        sys.exit(str(error))

    cells = [
        {"dataset": dataset, "method": method, "labels": labels, "seed": seed}
        for seed, (dataset, labels), method in product(seeds, tasks, args.methods)
    ]
    run = partial(run_cell, **protocol.settings, device=str(args.device), verbose=args.jobs == 1)
    finished = study.run_cells(run, cells, protocol.settings, out, args.device, args.jobs)

    keys = list(cells[0])
    table = pd.DataFrame(finished.cells)
    results = table.drop(columns=["seconds", "grid"])
    results.to_csv(out / "results.csv", index=False)
    table[[*keys, "seconds"]].to_csv(out / "timings.csv", index=False)
    grids = (pd.DataFrame({key: cell[key] for key in keys} | cell["grid"]) for cell in finished.cells)
    pd.concat(grids).to_csv(out / "grid.csv", index=False)
    print(uci_report.summary(results))
    uci_report.figure_3(results).savefig(out / "figure_3.png", dpi=150)
    if args.protocol != "paper":
        print("This was the short protocol; the paper's figures come from --protocol paper.")
    print(f"Wrote results.csv and figure_3.png to {out}")
    return int(finished.failures > 0)


def _method(name: str) -> str:
    try:
        method_settings(name)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return name


if __name__ == "__main__":
    sys.exit(main())
