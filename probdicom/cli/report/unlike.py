"""Rows unlike any labelled one, where held-out errors say little."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from probdicom.cli.report.importance import spliced
from probdicom.cli.tables.source import progress

_CHUNK_CELLS = 500_000
_MARGIN = 1.5  # times the distance within which 99 % of labelled rows have another


class Unlike(NamedTuple):
    """Positions in the table, the least like first."""

    rows: np.ndarray
    nearest: np.ndarray  # the most similar labelled row
    beyond: np.ndarray  # the column in which the row lies far outside the labelled range, or -1
    cause: str | None  # that column, if most of several rows share it


def find_unlike(model: Any, inputs: pd.DataFrame, labelled: np.ndarray, rows: np.ndarray) -> Unlike:
    """Those of `rows` that are far from every labelled row, or a whole labelled range outside it in some column.

    The second test sees what the encoding, which tames extreme values, hides from the first.
    """
    known = model.encode(inputs.iloc[labelled])
    neighbours = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(known)
    distinct = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(_without_repeats(known))
    reach = _MARGIN * np.quantile(distinct.kneighbors()[0], 0.99)

    remoteness, nearest, beyond = np.zeros(len(rows)), np.zeros(len(rows), int), np.full(len(rows), -1)
    size = 1 + _CHUNK_CELLS // known.shape[1]
    for start in progress(range(0, len(rows), size), "Comparing rows", "part"):
        part = slice(start, start + size)
        distances, positions = neighbours.kneighbors(model.encode(inputs.iloc[rows[part]]))
        remoteness[part], nearest[part] = distances[:, 0] / max(reach, 1e-3), labelled[positions[:, 0]]
    for index, (_, column) in enumerate(inputs.items()):
        if column.dtype.kind in "fM":
            low, high = column.iloc[labelled].min(), column.iloc[labelled].max()
            if low < high:
                middle = low + (high - low) / 2
                excess = ((column.iloc[rows] - middle).abs() / (high - low) - 0.5).to_numpy(float)
                worse = excess > np.maximum(remoteness, 1)
                remoteness[worse], beyond[worse] = excess[worse], index
    order = np.argsort(-remoteness, kind="stable")[: np.count_nonzero(remoteness > 1)]
    counts = np.bincount(beyond[beyond >= 0], minlength=1)
    cause = inputs.columns[counts.argmax()] if counts.max() > max(len(order) / 2, 1) else None
    return Unlike(rows[order], nearest[order], beyond[order], cause)


def most_different_columns(model: Any, inputs: pd.DataFrame, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `rows`, the column whose value, taken from its partner in `others`, brings it closest to that.

    An encoded number comes from one column. Swapping the columns whose position has some bit set shows that bit of it.
    """
    if not len(rows):
        return rows
    bits = 1 << np.arange(inputs.shape[1].bit_length())
    own, theirs = model.encode(inputs.iloc[rows]), model.encode(inputs.iloc[others])
    trials = model.encode(spliced(inputs, rows, others, np.arange(inputs.shape[1]) & bits[:, None] > 0))
    trials = trials.reshape(len(bits), *own.shape)
    sources = np.tensordot(bits, np.abs(trials - theirs) < np.abs(trials - own), 1)
    return np.array([np.bincount(*pair).argmax() for pair in zip(sources, (own - theirs) ** 2, strict=True)])


def _without_repeats(rows: np.ndarray) -> np.ndarray:
    """Repeated rows would make any new one seem far."""
    distinct = np.unique(rows, axis=0)
    return distinct if len(distinct) > 1 else rows
