"""Run each experiment briefly on the CPU and on --device, compare their results, and print the speed-up.

Devices draw different noise, so results agree only roughly; the same device and seed must agree exactly. The runs are
short, which understates what a GPU gains. It stops within ten minutes, and exits with status 1 if anything fails.
"""

import math
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from studies import study
from tqdm.auto import tqdm

FOLDER = Path(__file__).parent
SECONDS, SECONDS_PER_RUN = 570, 120
_LATE = "out of time"
TOLERANCE = 0.25  # of the mean figure, relative to the CPU's


class Brief(NamedTuple):
    flags: str
    figure: str | None = None  # the column of results.csv to compare
    repeated: bool = False  # run twice on the device, for cuDNN's sake
    needs_data: bool = False  # so it is skipped, and does not fail, if the CPU cannot run it either


_QUICK = "--jobs 1 --effort 0.1"
BRIEFS = {
    "toy": Brief("", "mse"),
    "uci": Brief("--jobs 1 --datasets diabetes --methods dicom-n-2 bayes-b-2-full mutual-ot auto", "rmse"),
    "mutual": Brief("--jobs 1 --network resnet20 --settings full --epochs 2 --draws 2", "accuracy", repeated=True),
    "speed": Brief("--engines probdicom-uncompiled --epochs 1"),
    "large_table": Brief("--rows 500"),
    "rivals": Brief(f"{_QUICK} --datasets diabetes --labels 100 --methods probdicom", "rmse"),
    "rivals_scale": Brief("--effort 0.1 --sizes 100+500", "rmse"),
    "shapes": Brief(f"{_QUICK} --datasets diabetes", "rmse"),
    "unlabelled": Brief(f"{_QUICK} --datasets instruments --labels 40 --rows 600", "all rows"),
    "measured": Brief(f"{_QUICK} --questions censored --datasets diabetes --labels 60", "rmse"),
    "suggest": Brief(f"{_QUICK} --datasets diabetes --methods suggest --start 40 --count 20 --rounds 1", "rmse"),
    "estimate": Brief(f"{_QUICK} --datasets diamonds --rows 400 --labels 60", "r2", needs_data=True),
    "blanks": Brief(f"{_QUICK} --datasets skillcraft --samplings lower --labels 60", "rmse", needs_data=True),
    "crowd": Brief("--jobs 1 --network light --methods dicom-b-4 --labels 30 --epochs 1", "mae", needs_data=True),
}


class Run(NamedTuple):
    seconds: float
    figure: float
    error: str = ""


def run(script: str, device: str, seeds: list[int], out: Path, deadline: float) -> Run:
    """In a process of its own, since an error on a GPU poisons the one that it happens in."""
    shutil.rmtree(out, ignore_errors=True)  # or finished cells would be reused, and not timed
    brief, limit = BRIEFS[script], min(SECONDS_PER_RUN, deadline - time.monotonic())
    flags = [*brief.flags.split(), "--device", device, "--out", str(out), "--seeds", *map(str, seeds)]
    try:
        command = [sys.executable, str(FOLDER / f"{script}.py"), *flags]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=max(limit, 0))
    except subprocess.TimeoutExpired:
        return Run(math.nan, math.nan, _LATE)
    if done.returncode:
        return Run(math.nan, math.nan, (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1])
    # Each script writes its configuration once its imports are done, and its results last.
    seconds = (out / "results.csv").stat().st_mtime - (out / "config.json").stat().st_mtime
    return Run(seconds, pd.read_csv(out / "results.csv")[brief.figure].mean(skipna=False) if brief.figure else math.nan)


def check(script: str, device: str, seeds: list[int], out: Path, deadline: float) -> dict[str, Any]:
    brief = BRIEFS[script]
    cpu = run(script, "cpu", seeds, out / "on-cpu", deadline)
    if cpu.error not in ("", _LATE) and brief.needs_data:
        return {"script": script, "verdict": f"skipped: {cpu.error}"}
    runs = [run(script, device, seeds, out / f"on-device-{count}", deadline) for count in range(1 + brief.repeated)]
    verdict = "ok"
    if errors := [one.error for one in (*runs, cpu) if one.error]:
        verdict = f"FAIL: {errors[0]}"
    elif brief.figure and not abs(runs[0].figure - cpu.figure) <= TOLERANCE * abs(cpu.figure):
        verdict = "FAIL: unlike the CPU's"
    elif brief.repeated and runs[0].figure != runs[1].figure:
        verdict = "FAIL: one seed gave two results"
    return {
        "script": script,
        "figure": brief.figure,
        "on_cpu": cpu.figure,
        "on_device": runs[0].figure,
        "cpu_s": cpu.seconds,
        "device_s": runs[0].seconds,
        "speed_up": cpu.seconds / max(runs[0].seconds, 1e-3),
        "verdict": verdict,
    }


def main(argv: list[str] | None = None) -> int:
    parser = study.argument_parser(__doc__, seeds=[20], out="results/cuda_check")
    parser.add_argument("--scripts", nargs="+", choices=BRIEFS, default=list(BRIEFS), help="default: all")
    args = parser.parse_args(argv)
    deadline = time.monotonic() + SECONDS
    study.record(args, {script: BRIEFS[script].flags for script in args.scripts})
    results = pd.DataFrame(
        check(script, str(args.device), args.seeds, args.out / script, deadline)
        for script in tqdm(args.scripts, unit="script")
    )
    print(results.to_string(index=False, float_format="{:.3g}".format, na_rep=""))
    if args.device.type == "cpu":
        print("No GPU was used: this compared the CPU with itself.")
    study.write(args.out, results=results)
    return int(results.verdict.str.startswith("FAIL").any())


if __name__ == "__main__":
    sys.exit(main())
