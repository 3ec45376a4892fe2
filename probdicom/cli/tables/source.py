"""What every kind of file gives: its rows as they are, and the cells under its header as text."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from tqdm.auto import tqdm

from probdicom.cli.tables.text import Cells

_CHUNK_CELLS = 400_000


class Added(NamedTuple):
    """Columns to add on the right of a table."""

    names: list[str]
    values: np.ndarray  # (rows of the file, columns), NaN beside a row that is not data
    header: int  # the row that takes the names
    after: int  # the number of columns to their left

    def cells(self, row: int) -> list[Any]:
        if row == self.header:
            return self.names
        return [] if row >= len(self.values) or np.isnan(self.values[row, 0]) else self.values[row].tolist()

    def beside(self, rows: Iterable[Sequence[Any]]) -> Iterator[list[Any]]:
        for position, row in enumerate(rows):
            new = self.cells(position) or [None] * len(self.names)
            yield [*row[: self.after], *[None] * (self.after - len(row)), *new] if position >= self.header else [*row]


class Source(ABC):
    path: Path
    description: str
    doubt = ""  # a sentence on what had to be guessed
    header: int  # positions count from 0, over every row of the file
    names: list[str]
    first_row_number = 1  # what the user's own program calls position 0
    separator: str | None = None  # None where cells have types
    typed_fractions: frozenset[int] = frozenset()  # the columns whose decimal points are ours, not the user's

    @abstractmethod
    def rows(self) -> Iterator[Sequence[Any]]:
        """Every row, titles and empty ones included."""

    @abstractmethod
    def columns(self) -> list[Cells]:
        """The text of every row below the header."""

    @abstractmethod
    def extend(self, out: Path, added: Added, mark: str) -> list[str]:
        """Write a copy in the same format, with the added columns. Returns any warnings."""


def transpose(rows: Iterable[Sequence[str]], width: int) -> list[Cells]:
    """Rows as columns, at least `width` of them. Only a chunk at a time is held as Python strings."""
    rows = iter(progress(rows, "Reading"))
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    done = 0
    while chunk := list(islice(rows, 1 + _CHUNK_CELLS // width)):
        columns = [pa.array(cells, pa.string()) for cells in zip_longest(*chunk)]
        chunks += [[pa.nulls(done, pa.string())] for _ in columns[len(chunks) :]]
        for pieces, piece in zip_longest(chunks, columns, fillvalue=pa.nulls(len(chunk), pa.string())):
            pieces.append(piece)
        done += len(chunk)
    return [pa.chunked_array(pieces, pa.string()) for pieces in chunks]


def progress(items: Iterable[Any], action: str, unit: str = "row", total: int | None = None) -> Iterable[Any]:
    return tqdm(items, action, total, unit=unit, unit_scale=unit == "row", delay=2, mininterval=0.5, leave=False)
