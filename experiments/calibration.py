"""Whether intervals, chances, stated errors and estimates are true, on made-up tables whose truth is known.

Each family draws a table's size, shape, noise and number of labels at random, and each seed gives one table. The fit
has default settings. docs/results/calibration.md explains the columns. The families of real tables need
the extra `rivals`.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from studies import study
from studies.calibration.cell import FAMILIES, run
from studies.scoring import LEVEL

_POOR_COVERAGE = 0.78  # with 100 labels, a calibrated interval falls below this on one table in a thousand


def summary(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each family: means over its tables, unless a column says otherwise."""
    results = results.reindex(columns=results.columns.union(["mass_error", "estimate_too_low", "estimate_too_high"]))
    shares = {
        "covers": "covers",
        "below": "below",
        "above": "above",
        "transform covers": "transform_covers",
        "cautioned": "cautioned",
        "regrouped": "regrouped",
        "estimate too low": "estimate_too_low",
        "estimate too high": "estimate_too_high",
    }
    return results.groupby("family", sort=False).agg(
        tables=("seed", "size"),
        **{title: (name, lambda values: f"{values.mean():.1%}".replace("nan%", "")) for title, name in shares.items()},
        **{
            "poorly covered": ("covers", lambda values: (values < _POOR_COVERAGE).sum()),
            "false claims": ("false_claim", lambda values: int(values.sum())),
            "KS distance": ("transform_distance", lambda values: f"{values.mean():.3f}"),
            "mass error": ("mass_error", lambda values: f"{values.mean():.3f}" if values.notna().any() else ""),
            "sum / true": ("sum_over_true", lambda values: f"{values.mean():.3f}"),
            "stated / true (median)": ("stated_over_true", lambda values: f"{values.median():.2f}"),
            "RMSE / mean's": ("rmse_over_means", lambda values: f"{values.mean():.3f}"),
        },
    )


def figure(results: pd.DataFrame) -> Figure:
    families = list(results["family"].unique())
    figure = Figure(figsize=(9, 1 + 0.3 * len(families)), layout="constrained")
    panels = [
        ("transform_covers", "coverage of the 90 % interval\n(randomised at a mass)", LEVEL),
        ("sum_over_true", "sum of the predictions\nover the true sum", 1),
        ("stated_over_true", "stated error\nover the true error", 1),
    ]
    places = results["family"].map(families.index) + np.random.default_rng(0).uniform(-0.2, 0.2, len(results))
    for axes, (name, label, aim) in zip(figure.subplots(1, len(panels), sharey=True), panels, strict=True):
        axes.axvline(aim, color="black", linewidth=1)
        axes.plot(results[name], places, ".", alpha=0.6)
        axes.set(xlabel=label, yticks=range(len(families)), yticklabels=families, ylim=(len(families) - 0.5, -0.5))
        if aim == 1:
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
            axes.xaxis.set_major_formatter("{x:g}")
    return figure


def main(argv: list[str] | None = None) -> int:
    parser = study.argument_parser(__doc__, seeds=range(200, 220), out=Path("results", "calibration"))
    parser.add_argument(
        "--families", nargs="+", choices=FAMILIES, default=list(FAMILIES), metavar="NAME", help=" ".join(FAMILIES)
    )
    parser.add_argument("--effort", type=float, default=1.0, help="the estimator's effort (default: 1)")
    study.add_jobs(parser)
    args = parser.parse_args(argv)
    cells = [{"family": family, "seed": seed} for seed in args.seeds for family in args.families]
    settings = {"effort": args.effort}
    finished, status = study.run_cells(partial(run, device=str(args.device), **settings), cells, settings, args)
    results = pd.DataFrame(finished)
    print(summary(results).to_string())
    study.write(args.out, results=results, calibration=figure(results))
    return status


if __name__ == "__main__":
    sys.exit(main())
