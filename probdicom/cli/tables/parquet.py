"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from probdicom.cli.tables.limits import refuse_if_huge
from probdicom.cli.tables.source import Added, Source, progress
from probdicom.cli.tables.text import Cells, spell


class Parquet(Source):
    description = "Parquet"
    header = 0
    first_row_number = 0  # the header is no row here, so the first row of data is row 1

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.names = file.schema_arrow.names
            self.typed_fractions = frozenset(
                index
                for index, kind in enumerate(file.schema_arrow.types)
                if pa.types.is_floating(kind) or pa.types.is_decimal(kind)
            )
            cells = file.metadata.num_rows * len(self.names)
        refuse_if_huge(path, path.stat().st_size, cells)

    def rows(self) -> Iterator[Sequence[Any]]:
        yield self.names
        with self._opened() as file:
            for batch in file.iter_batches(10_000):
                yield from zip(*(cells.to_pylist() for cells in batch.columns), strict=True)

    def columns(self) -> list[Cells]:
        with self._opened() as file:
            batches = [list(map(_as_text, batch.columns)) for batch in progress(file.iter_batches(), "Reading", "part")]
        return [pa.chunked_array([batch[index] for batch in batches], pa.string()) for index in range(len(self.names))]

    def extend(self, out: Path, added: Added, mark: str) -> list[str]:
        with self._opened() as file:
            table = file.read()
        write_parquet(out, table, added.names, added.values[1:])
        return []

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path) as file:
                yield file
        except (pa.ArrowInvalid, OSError) as error:
            raise ValueError(f"{self.path.name} cannot be read: it may be damaged, or not Parquet ({error})") from None


def write_parquet(out: Path, table: pa.Table, names: list[str], values: Any) -> None:
    for name, column in zip(names, values.T, strict=True):
        table = table.append_column(name, pa.array(column, from_pandas=True))
    pq.write_table(table, out)


def _as_text(cells: pa.Array) -> pa.Array:
    """Typed cells take the same path as a text file's, so that a table is read alike in every format."""
    if pa.types.is_duration(cells.type):
        return pa.array(map(spell, cells.to_pylist()), pa.string())
    try:
        return cells.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, records and bytes
        return pa.nulls(len(cells), pa.string())
