"""Independent fits side by side."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

from probdicom.training.scope import isolated_pyro

T = TypeVar("T")


@contextmanager
def one_thread_each() -> Iterator[int]:
    """Keep PyTorch and BLAS to one thread in the block, and give the number that PyTorch had.

    The matrices are too small to share, and sums that are never split make the model the same on any number of threads.
    """
    threads = torch.get_num_threads()
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            torch.set_num_threads(1)
            yield threads
    finally:
        torch.set_num_threads(threads)


def side_by_side(jobs: Sequence[Callable[[], T]], threads: int) -> Iterator[T]:
    """The results in order. The first job runs on this thread: it alone may use Pyro or PyTorch's generator."""
    if threads == 1:
        yield from (job() for job in jobs)
        return
    pool = ThreadPoolExecutor(threads - 1, initializer=torch.set_num_threads, initargs=(1,))
    with isolated_pyro():  # or one job, on leaving the trainer, would put the user's settings back under another
        try:
            futures = [pool.submit(job) for job in jobs[1:]]
            yield jobs[0]()
            own = {future: job() for future, job in zip(futures, jobs[1:], strict=True) if future.cancel()}
            yield from (own[future] if future in own else future.result() for future in futures)
        finally:
            pool.shutdown(cancel_futures=True)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
