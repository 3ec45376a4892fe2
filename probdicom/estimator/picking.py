"""Greedy experimental design: each pick is the label that removes most of the variance that the earlier ones left."""

from collections.abc import Iterator, Sequence

import numpy as np


class Doubt:
    """A Gaussian process's covariance C among some rows, as labels of them arrive. Their values do not matter to it.

    A label of row c lowers Σ_t importance_t · C_tt by Σ_t importance_t · C_tc² / (C_cc + noise). C is never rewritten:
    it is the first one less UᵀU, with a row of U for each label, so a pick costs one product with a vector.
    """

    def __init__(self, covariance: np.ndarray, noise: float, importance: np.ndarray) -> None:
        self._first, self._noise, self._importance = covariance, noise, importance
        self._explained = np.empty((0, len(covariance)))
        self._variances = covariance.diagonal().copy()
        self._reach = np.einsum("t,tc,tc->c", importance, covariance, covariance)

    def gains(self) -> np.ndarray:
        return self._reach / (self._variances.clip(0) + self._noise)

    def label(self, row: int) -> None:
        explained = self._explained
        u = (self._first[row] - explained[:, row] @ explained) / np.sqrt(max(self._variances[row], 0) + self._noise)
        pull = self._importance * u
        self._reach += u * (u * (pull @ u) - 2 * (self._first @ pull - (explained @ pull) @ explained))
        self._variances -= u**2
        self._explained = np.vstack([explained, u])


def most_informative(doubts: Sequence[Doubt]) -> Iterator[int]:
    """Every row once, by the sum of its gains."""
    taken = np.zeros(len(doubts[0].gains()), bool)
    while not taken.all():
        row = int(np.where(taken, -np.inf, sum(doubt.gains() for doubt in doubts)).argmax())
        yield row
        taken[row] = True
        for doubt in doubts:
            doubt.label(row)
