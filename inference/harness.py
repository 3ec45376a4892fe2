"""The command line that the scripts here share."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import pyro
import torch

from probdicom.checks import Report


def run(main: Callable[[Path, int, bool], Report], description: str) -> NoReturn:
    """Call `main(out, seed, short)`, print its report, and exit with status 1 if a check fails."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default="results/inference", help="for figures (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--short", action="store_true", help="sample less, and so tolerate more")
    args = parser.parse_args()
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot create --out: {error}")

    print(description.splitlines()[0], end="\n\n")
    with torch.random.fork_rng(devices=[]), pyro.get_param_store().scope():
        torch.default_generator.manual_seed(args.seed)
        report = main(args.out, args.seed, args.short)
    print(f"{report}\nFigures are in {args.out}.")
    sys.exit(report.exit_status)
