"""What every experiment shares: its flags, its record, and cells that are saved as they finish."""

import argparse
import json
import platform
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
import torch
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from probdicom.files import atomic
from probdicom.training.scope import resolve_device
from studies import workers

Cell = dict[str, Any]  # the keyword arguments of one independent piece of a study


def argument_parser(description: str | None, **defaults: Any) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=_device, default="auto", help="auto (default), cpu, cuda or cuda:N")
    parser.add_argument("--seeds", type=at_least(0), nargs="+", metavar="SEED", help="the seeds themselves: 20 40")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where results go (default: under results/)")
    parser.set_defaults(scheduler=None, **defaults)
    return parser


def add_jobs(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--jobs", type=at_least(1), help="cells to run at once (default: one per core; 1 on a GPU)")


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}, not {text}")
        return int(text)

    return integer


@contextmanager
def exit_on_bad_input() -> Iterator[None]:
    """A file that cannot be read or written, or a budget that the data cannot meet, needs no traceback."""
    try:
        yield
    except (OSError, ValueError) as error:
        sys.exit(str(error))


@exit_on_bad_input()
def record(args: argparse.Namespace, settings: Mapping[str, Any]) -> None:
    """Write `config.json`: the command, the settings, the hardware and the library versions."""
    args.out.mkdir(parents=True, exist_ok=True)
    _write_json(args.out / "config.json", {"command": sys.argv} | _configuration(settings, args.device))


def run_cells(
    run: workers.Run, cells: Iterable[Cell], settings: Mapping[str, Any], args: argparse.Namespace
) -> tuple[list[dict[str, Any]], int]:
    """Call `run(**cell)` for each cell that --out does not hold yet. A cell that fails costs no other.

    `settings` is whatever else decides a cell's result. Cells of other settings, hardware or library versions are
    never mixed in. Returns each finished cell merged with its result, and the exit status: 1 if any failed.
    """
    out, device, address = args.out, args.device, args.scheduler
    if any(out.glob("cells/*.json")):
        earlier = _read_json(out / "config.json") if (out / "config.json").exists() else {}
        for key, value in _configuration(settings, device).items():
            if earlier.get(key) != value:
                sys.exit(f"{out} holds results of other {key}: {earlier.get(key)}. Choose another --out, or delete it.")
    record(args, settings)
    (out / "cells").mkdir(exist_ok=True)

    paths = {out / "cells" / f"{'_'.join(map(str, cell.values()))}.json": cell for cell in cells}
    pending = {path: cell for path, cell in paths.items() if not path.exists()}
    if len(pending) < len(paths):
        print(f"Reusing {len(paths) - len(pending)} finished cells; delete {out} to run them again.", file=sys.stderr)
    jobs = args.jobs or (1 if device.type == "cuda" else joblib.cpu_count())
    results = workers.on_cluster(run, pending, address) if address else workers.on_cores(run, pending, jobs)
    for path, result in tqdm(results, total=len(pending), unit="cell", disable=not pending):
        if isinstance(result, str):
            tqdm.write(f"Cell {pending[path]} failed:\n{result}", file=sys.stderr)
        else:
            _write_json(path, result)

    finished = [cell | _read_json(path) for path, cell in paths.items() if path.exists()]
    if not finished:
        sys.exit("Every cell failed.")
    return finished, int(len(finished) < len(paths))


def write(out: Path, **outputs: pd.DataFrame | Figure) -> None:
    """Each table as NAME.csv, and each figure as NAME.png."""
    for name, output in outputs.items():
        if isinstance(output, Figure):
            output.savefig(out / f"{name}.png", dpi=130)
        else:
            output.to_csv(out / f"{name}.csv", index=False)
    print(f"Wrote {', '.join(outputs)} to {out}.")


def mean_and_deviation(values: pd.Series, digits: int = 3) -> str:
    """Over seeds; one seed has no deviation."""
    return f"{values.mean():.{digits}f}" + (f" ± {values.std():.{digits}f}" if len(values) > 1 else "")


def _configuration(settings: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    return {
        "settings": json.loads(json.dumps(settings)),
        "hardware": torch.cuda.get_device_name(device) if device.type == "cuda" else f"cpu ({platform.machine()})",
        "versions": workers.versions(),
    }


def _device(name: str) -> torch.device:
    try:
        return resolve_device(name)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _read_json(path: Path) -> Any:
    return json.loads(path.read_text())


def _write_json(path: Path, value: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(value, indent=1))
