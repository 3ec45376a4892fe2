"""How fast does a κ grid train? This trainer, beside a plain PyTorch loop and a Pyro SVI loop over runs.

Every engine trains DiCoM-N-2 on the paper's 5 × 5 grid with the same batches, optimiser, clipping,
validation and snapshots. They take turns, round by round, so that a busy machine slows all alike.
"""

import sys
import time
from pathlib import Path

import pandas as pd
import study
import torch
from matplotlib.figure import Figure
from speed_engines import ENGINES
from tqdm.auto import tqdm

from probdicom.estimator.regressor import PAPER_GRID
from probdicom.training.batches import Batch, Batches
from probdicom.training.scope import seeded

INPUTS, LABELLED, VALIDATION, BATCH_SIZE = 18, 270, 30, 32


def synthetic_rows(labelled: int, unlabelled: int, device: torch.device) -> Batch:
    x = torch.randn(labelled + unlabelled, INPUTS, device=device)
    return Batch(x[:labelled], x[:labelled, :1].sin() + x[:labelled, 1:2], x[labelled:])


def main(argv: list[str] | None = None) -> int:
    parser = study.argument_parser(__doc__)
    parser.add_argument("--epochs", type=study.at_least(1), default=10, help="per engine and round (default: 10)")
    parser.add_argument("--threads", type=study.at_least(1), default=torch.get_num_threads())
    parser.add_argument("--unlabelled", type=study.at_least(1), nargs="+", default=[5000], metavar="ROWS")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.set_defaults(seeds=[20, 40, 60, 80, 100], out=Path("results", "speed"))
    args = parser.parse_args(argv)
    torch.set_num_threads(args.threads)
    study.record(args.out, {"epochs": args.epochs, "threads": args.threads}, args.device)
    grid = torch.cartesian_prod(torch.tensor(PAPER_GRID), torch.tensor(PAPER_GRID)).to(args.device)

    def run_steps_per_s(engine: str, unlabelled: int, seed: int, epochs: int) -> float:
        with seeded(seed, args.device):
            batches = Batches(synthetic_rows(LABELLED, unlabelled, args.device), BATCH_SIZE)
            validation = synthetic_rows(VALIDATION, 0, args.device)
            start = time.perf_counter()
            ENGINES[engine](grid, batches, validation, epochs)  # returns floats, so a GPU has finished
            return len(grid) * len(batches) * epochs / (time.perf_counter() - start)

    for engine in args.engines:  # warm up: the first call imports modules and grows the allocator
        run_steps_per_s(engine, args.unlabelled[0], 0, 1)
    rounds = [(engine, rows, seed) for seed in args.seeds for rows in args.unlabelled for engine in args.engines]
    results = pd.DataFrame(
        [(*key, run_steps_per_s(*key, args.epochs)) for key in tqdm(rounds, unit="round")],
        columns=["engine", "unlabelled", "seed", "run_steps_per_s"],
    )
    results.to_csv(args.out / "results.csv", index=False)

    speeds = results.pivot_table("run_steps_per_s", "seed", ["engine", "unlabelled"], sort=False)
    slowdowns = speeds.rdiv(speeds.iloc[:, 0], axis=0)
    table = pd.DataFrame(
        {
            "run-steps/s": speeds.apply(study.mean_and_deviation, digits=0),
            "time / first row's": slowdowns.apply(study.mean_and_deviation, digits=2),
        }
    )
    print(f"{len(grid)} runs on {args.device}, {args.threads} threads; mean ± deviation over rounds.\n{table}")
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="run-steps per second (mean ± deviation over rounds)")
    names = [f"{engine}\n{rows:,} unlabelled" for engine, rows in speeds.columns]
    axes.barh(names, speeds.mean(), xerr=speeds.std().fillna(0))
    axes.invert_yaxis()
    figure.savefig(args.out / "speed.png", dpi=150)
    return 0


if __name__ == "__main__":
    sys.exit(main())
