"""The default estimator of an earlier git revision, as one more rival."""

import os
import pickle
import subprocess
import sys
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from probdicom.datasets import Split
from studies.rivals import timing
from studies.scoring import LEVEL, interval_scores, scores

EARLIER = "earlier"


def archive(revision: str) -> ZipFile:
    command = ["git", "archive", "--format=zip", "--end-of-options", revision, "probdicom"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True)
    if done.returncode:
        raise ValueError(f"Cannot read the revision {revision!r}: {done.stderr.decode().strip()}")
    return ZipFile(BytesIO(done.stdout))


def run_earlier(revision: str, data: Split, **settings: Any) -> dict[str, float]:
    """`settings` are those of `timed_fit`."""
    with TemporaryDirectory() as folder:
        archive(revision).extractall(folder)
        done = subprocess.run(
            [sys.executable, "-P", timing.__file__],
            input=pickle.dumps((data.X_train, data.y_train, data.X_test, LEVEL, settings)),
            env=os.environ | {"PYTHONPATH": folder, "OMP_NUM_THREADS": str(settings["threads"])},
            stdout=subprocess.PIPE,
            check=True,
        )
    mean, std, interval, times = pickle.loads(done.stdout)
    return scores(data.y_test, mean, std, interval) | interval_scores(data.y_test, interval) | times
