"""Timing a fit. As a program it times whichever probdicom is on the path, so it uses only the public names."""

import pickle
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from probdicom import DiCoMRegressor


@contextmanager
def timed(threads: int) -> Iterator[dict[str, float]]:
    """Run the block on `threads`, and fill in its seconds by the clock and on the processor."""
    before, times = torch.get_num_threads(), dict[str, float]()
    with threadpool_limits(threads):
        torch.set_num_threads(threads)
        start, used = time.perf_counter(), time.process_time()
        try:
            yield times
        finally:
            times |= {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - used}
            torch.set_num_threads(before)


def timed_fit(X: Any, y: np.ndarray, threads: int, **settings: Any) -> tuple[DiCoMRegressor, dict[str, float]]:
    _warm_up()
    with timed(threads) as times:
        return DiCoMRegressor(verbose=False, **settings).fit(X, y), times


@cache
def _warm_up() -> None:
    """A process's first fit also imports much of PyTorch."""
    DiCoMRegressor(effort=0.001, device="cpu", verbose=False).fit(np.arange(10.0)[:, None], np.arange(10.0))


if __name__ == "__main__":
    X, y, new, level, settings = pickle.load(sys.stdin.buffer)
    model, times = timed_fit(X, y, **settings)
    pickle.dump((*model.predict(new, return_std=True), model.predict_interval(new, level), times), sys.stdout.buffer)
