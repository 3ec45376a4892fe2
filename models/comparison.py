"""The flags, table and figure file that the worked models share."""

import argparse
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from sklearn.metrics import root_mean_squared_error
from tqdm.auto import tqdm


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[20, 40, 60], metavar="SEED")
    parser.add_argument("--out", type=Path, default=Path("results", "models"), metavar="DIR")
    return parser.parse_args()


def errors(truth: ArrayLike, paper: ArrayLike, ours: ArrayLike) -> dict[str, float]:
    paper_rmse, our_rmse = root_mean_squared_error(truth, paper), root_mean_squared_error(truth, ours)
    return {"RMSE, paper's model": paper_rmse, "RMSE, this model": our_rmse, "ratio": our_rmse / paper_rmse}


def compare(name: str, trial: Callable[[int, Figure], dict[str, float]], args: argparse.Namespace) -> None:
    """Run `trial(seed, figure)` for each seed, print its figures, and save them with the first seed's picture."""
    figures = {seed: Figure(figsize=(9, 3.6), layout="constrained") for seed in args.seeds}
    table = pd.DataFrame([trial(seed, figure) for seed, figure in tqdm(figures.items(), desc=name, leave=False)])
    args.out.mkdir(parents=True, exist_ok=True)
    table.set_axis(pd.Index(figures, name="seed")).to_csv(args.out / f"{name}.csv")
    figures[args.seeds[0]].savefig(args.out / f"{name}.png", dpi=120)
    summary = table.agg(["mean", "std"]).T.to_string(float_format="{:.3f}".format, na_rep="")
    print(f"{trial.__doc__} Over {len(figures)} seeds:\n{summary}\nDrew {args.out / name}.png\n")
