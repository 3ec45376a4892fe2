"""The made tables of `unlabelled.py`. Each gives its instruments' columns, and a label of deviation about 1."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

Made = tuple[list[np.ndarray], np.ndarray]


def factors(random: Generator, rows: int) -> Made:
    """300 columns read 4 factors through noise of five times the signal's size."""
    z = random.normal(size=(rows, 4))
    return [z @ random.normal(size=(4, 300)) / 2 + 5 * random.normal(size=(rows, 300))], _label(random, z.sum(1))


def instruments(random: Generator, rows: int) -> Made:
    """Two instruments of 60 columns mix 2 shared factors with 40 larger ones of their own."""
    z = random.normal(size=(rows, 2))
    return [_mixed(random, z, own=40, columns=60, size=1.5, noise=1.0) for _ in range(2)], _label(random, z.sum(1))


def bent(random: Generator, rows: int) -> Made:
    """Each instrument holds the 2 shared factors as lengths of vectors that point anywhere, among 10 of its own.

    No column, nor any sum of columns, is correlated with a shared factor.
    """
    z = random.normal(size=(rows, 2))
    blocks = []
    for _ in range(2):
        angle, length = random.uniform(0, 2 * np.pi, z.shape), np.exp(0.4 * z)
        vectors = np.hstack([length * np.cos(angle), length * np.sin(angle)])
        blocks.append(_mixed(random, vectors, own=10, columns=30, size=1.0, noise=0.3))
    return blocks, _label(random, z[:, 0] + np.sin(1.5 * z[:, 1]))


def warped(random: Generator, rows: int) -> Made:
    """Each instrument is a random network, of one hidden layer, of 2 shared factors and 6 of its own."""
    z = random.normal(size=(rows, 2))
    blocks = []
    for _ in range(2):
        hidden = np.sin(_mixed(random, z, own=6, columns=40, size=1.0, noise=0.0) * 0.6 + random.uniform(0, 7, 40))
        blocks.append(hidden @ random.normal(size=(40, 40)) + 0.3 * random.normal(size=(rows, 40)))
    return blocks, _label(random, z[:, 0] + np.sin(1.5 * z[:, 1]))


def _mixed(random: Generator, shared: np.ndarray, own: int, columns: int, size: float, noise: float) -> np.ndarray:
    sources = np.hstack([shared, size * random.normal(size=(len(shared), own))])
    return sources @ random.normal(size=(sources.shape[1], columns)) + noise * random.normal(
        size=(len(shared), columns)
    )


def _label(random: Generator, signal: np.ndarray) -> np.ndarray:
    return signal / signal.std() + 0.2 * random.normal(size=len(signal))


MADE: dict[str, Callable[[Generator, int], Made]] = {
    made.__name__: made for made in (factors, instruments, bent, warped)
}
