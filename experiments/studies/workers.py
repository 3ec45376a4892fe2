"""Where cells run: in this process, on this machine's cores, or on a Dask cluster.

Each way yields (key, result) as cells finish. The result of a cell that failed is the text of its error.
"""

import platform
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version
from typing import Any, TypeVar

import joblib
import torch
from joblib.externals.loky.process_executor import TerminatedWorkerError

Key = TypeVar("Key")
Run = Callable[..., dict[str, Any]]
Result = dict[str, Any] | str
LIBRARIES = ("probdicom", "torch", "pyro-ppl", "numpy", "scipy", "scikit-learn", "pandas")


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def on_cores(run: Run, cells: Mapping[Key, dict[str, Any]], jobs: int) -> Iterator[tuple[Key, Result]]:
    left = dict(cells)
    try:
        parallel = joblib.Parallel(min(jobs, max(len(cells), 1)), batch_size=1, return_as="generator_unordered")
        for key, result in parallel(joblib.delayed(_attempt)(run, key, cell) for key, cell in cells.items()):
            del left[key]
            yield key, result
    except TerminatedWorkerError:
        print("A worker was killed, perhaps for its memory. The other cells now run one at a time.", file=sys.stderr)
        for key, cell in left.items():
            try:
                yield joblib.Parallel(2)([joblib.delayed(_attempt)(run, key, cell)])[0]  # 1 would be this process
            except TerminatedWorkerError as error:
                yield key, str(error)


def on_cluster(run: Run, cells: Mapping[Key, dict[str, Any]], address: str) -> Iterator[tuple[Key, Result]]:
    try:
        import distributed
    except ImportError:
        sys.exit("--scheduler needs Dask: pip install -e '.[cluster]'")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot reach a Dask scheduler at {address}: {error}")
    with client:
        print(f"Waiting for a worker at {address}.", file=sys.stderr)
        client.wait_for_workers(1)
        _check_workers(client)
        futures = {client.submit(_attempt, run, None, cell, pure=False): key for key, cell in cells.items()}
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                result = future.result()[1]
            except Exception as error:  # the cell killed its workers
                result = repr(error)
            yield futures[future], result


def _check_workers(client: Any) -> None:
    if max(client.nthreads().values()) > 1:
        sys.exit("Pyro is not thread-safe, so start each Dask worker with --nthreads 1.")
    try:
        found = client.run(versions)
    except ImportError as error:
        sys.exit(f"A worker cannot import this project ({error}). Install it there, and set PYTHONPATH=experiments.")
    for worker, theirs in found.items():
        if theirs != versions():
            sys.exit(f"Worker {worker} has other versions than this machine: {theirs}, not {versions()}.")


def _attempt(run: Run, key: Key, cell: dict[str, Any]) -> tuple[Key, Result]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # so that the figures do not depend on where the cell runs
    try:
        return key, run(**cell)
    except Exception:
        return key, traceback.format_exc()
    finally:
        torch.set_num_threads(threads)
