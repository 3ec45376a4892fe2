"""Mutual learning of two Bayesian networks, one fresh and one starred (pretrained): the supplement's tables.

With no arguments it runs the nine settings on the bundled digits, in a minute or two.
Finished cells and a checkpoint of each epoch are kept in --out, so an interrupted study goes on where it stopped.
"""

import argparse
import math
import sys
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from studies import study
from studies.mutual import cell as mutual_cell
from studies.mutual import data as mutual_data
from studies.mutual import report as mutual_report
from studies.mutual.cell import Protocol

from probdicom.datasets import IMAGE_TASKS, DataUnavailableError

# Keyword arguments of `Peers.fit`, whose defaults are the supplement's full method.
SETTINGS: dict[str, dict[str, Any]] = {
    "full": {},
    "mutual": dict(parameter_diversity=0, feature_diversity=0),
    "independent": dict(parameter_diversity=0, feature_diversity=0, distillation=0),
    "param-kl": dict(feature_diversity=0, parameter_distance="kl"),
    "param-ot": dict(feature_diversity=0, parameter_distance="ot"),
    **{f"feature-{kind}": dict(parameter_diversity=0, feature_distance=kind) for kind in ("l1", "l2", "kl", "fused")},
}
# Tables A.3 to A.5: the setting that is varied, its own value, and the values tried.
SWEEPS = {
    "temperature": ("full", 3, (1, 2, 3, 4, 5)),
    "alpha": ("param-ot", 1, (0.1, 1, 2, 5, 10)),
    "beta": ("feature-fused", 2, (0.1, 1, 2, 5, 10)),
}
KEYWORDS = {"temperature": "temperature", "alpha": "parameter_diversity", "beta": "feature_diversity"}
DEFAULTS = {
    "digits": dict(network="mlp", epochs=20, batch_size=64, learning_rate=0.01, kl_weight=0.1),
    "cifar100-ten": dict(network="resnet20", epochs=18, batch_size=64, learning_rate=0.004, kl_weight=0.01),
    "cifar100": dict(network="resnet20", epochs=200, batch_size=128, learning_rate=0.002, kl_weight=0.1),
}


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = study.argument_parser(__doc__)
    parser.epilog = f"Defaults by data set:\n{pd.DataFrame.from_dict(DEFAULTS, orient='index').to_string()}"
    study.add_jobs(parser)
    parser.add_argument("--dataset", choices=IMAGE_TASKS, default="digits")
    parser.add_argument("--network", choices=mutual_data.NETWORKS)
    parser.add_argument(
        "--settings",
        nargs="+",
        type=expand,
        default=[list(SETTINGS)],
        metavar="SETTING",
        help=f"{', '.join(SETTINGS)} (default: these nine); sweep-temperature, sweep-alpha or sweep-beta; "
        "or one point of a sweep, such as alpha=0.5",
    )
    parser.add_argument("--epochs", type=study.at_least(1))
    parser.add_argument("--pretrain-epochs", type=study.at_least(1), help="of the starred peer (default: --epochs)")
    parser.add_argument("--batch-size", type=study.at_least(3))
    parser.add_argument("--learning-rate", type=_positive, help="the peak of the one cycle")
    parser.add_argument("--kl-weight", type=_positive, help="tempers the KL; 1 is exact Bayes")
    parser.add_argument("--draws", type=study.at_least(1), default=10, help="of the weights, to predict (default: 10)")
    parser.add_argument("--bfloat16", action="store_true", help="train under autocast; slow on hardware without it")
    parser.add_argument("--validate", action="store_true", help="score on a fifth of the training rows, for tuning")
    args = parser.parse_args(argv)
    vars(args).update({name: value for name, value in DEFAULTS[args.dataset].items() if vars(args)[name] is None})
    args.pretrain_epochs = args.pretrain_epochs or args.epochs
    args.settings = list(dict.fromkeys(name for names in args.settings for name in names))
    return args


def expand(text: str) -> list[str]:
    """The settings that one word of --settings stands for. A sweep's middle is an ordinary setting, run once."""
    if text in SETTINGS:
        return [text]
    name, _, value = text.removeprefix("sweep-").partition("=")
    if name not in SWEEPS or bool(value) == text.startswith("sweep-"):
        choices = [*SETTINGS, *(f"sweep-{name}" for name in SWEEPS), *(f"{name}=VALUE" for name in SWEEPS)]
        raise argparse.ArgumentTypeError(f"unknown setting {text!r}. Choose from: {', '.join(choices)}")
    base, own, values = SWEEPS[name]
    return [base if point == own else f"{name}={point:g}" for point in ([_positive(value)] if value else values)]


def terms(setting: str) -> dict[str, Any]:
    name, _, value = setting.partition("=")
    return SETTINGS[SWEEPS[name][0]] | {KEYWORDS[name]: float(value)} if value else SETTINGS[name]


def run_cell(setting: str, seed: int, protocol: Protocol, out: Path, device: str, verbose: bool) -> dict[str, Any]:
    checkpoint = out / "checkpoints" / f"{setting}_{seed}.pt"
    result = mutual_cell.run(protocol, terms(setting), seed, checkpoint, device, verbose)
    checkpoint.unlink()
    return result


def main(argv: list[str] | None = None) -> int:
    args = parse_arguments(argv)
    protocol = Protocol(*(getattr(args, name) for name in Protocol._fields))
    out = args.out or Path("results", f"mutual-{args.dataset}-{args.network}" + "-validate" * args.validate)
    try:
        rows = len(mutual_data.load(args.dataset, args.validate, str(args.device)).x)
    except (DataUnavailableError, ValueError) as error:
        sys.exit(str(error))
    if args.batch_size > rows:
        sys.exit(f"--batch-size {args.batch_size} is more than the {rows} training rows.")

    cells = [{"setting": setting, "seed": seed} for seed in args.seeds or (0, 1, 2) for setting in args.settings]
    verbose = args.network != "mlp"  # an MLP's cell takes seconds, so the bar over cells is enough
    run = partial(run_cell, protocol=protocol, out=out, device=str(args.device), verbose=verbose)
    finished = study.run_cells(run, cells, protocol._asdict(), out, args.device, args.jobs)

    results, curves = mutual_report.tables(finished.cells)
    results.to_csv(out / "results.csv", index=False)
    curves.to_csv(out / "curves.csv", index=False)
    pd.DataFrame(finished.cells)[["setting", "seed", "seconds"]].to_csv(out / "timings.csv", index=False)
    print(f"{args.dataset}, {args.network}, scored on {'held-out training' if args.validate else 'test'} rows.")
    print(mutual_report.summary(results))
    for name, figure in mutual_report.figures(curves).items():
        figure.savefig(out / f"{name}.png", dpi=120)
    print(f"Wrote results.csv, curves.csv, figure_a1.png and figure_a2.png to {out}")
    return int(finished.failures > 0)


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a positive number, not {text!r}")


if __name__ == "__main__":
    sys.exit(main())
