"""A table written back with columns added, in its own format or another."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from probdicom.cli.tables.delimited import Delimited, write_delimited
from probdicom.cli.tables.numbers import plain_number
from probdicom.cli.tables.parquet import write_parquet
from probdicom.cli.tables.source import Added, Source, progress
from probdicom.cli.tables.table import FORMATS, Table
from probdicom.cli.tables.text import BLANKS, Cells, quoted, tidy
from probdicom.cli.tables.workbook import MAX_COLUMNS, MAX_ROWS, Workbook, write_workbook


def check_writable(table: Table, out: Path, names: list[str]) -> None:
    """Raise now what `write_table` would after the fit."""
    if taken := [name for name in names if tidy(name) in table.names]:
        raise ValueError(f"{table.source.path.name} already has {quoted(taken)}. Delete or rename them first.")
    if _format(table, out) is Workbook and (table.height > MAX_ROWS or table.width + len(names) > MAX_COLUMNS):
        raise ValueError(f"A sheet holds {MAX_ROWS:,} rows of {MAX_COLUMNS:,} columns. Write a .csv or .parquet file.")


def write_table(table: Table, out: Path, names: list[str], values: np.ndarray, mark: str) -> list[str]:
    """Add `values` (rows of data, names) on the right. Returns any warnings."""
    table.check_unchanged()
    source, form = table.source, _format(table, out)
    added = Added(names, np.full((table.height, len(names)), np.nan), source.header, table.width)
    added.values[table.positions] = values

    separator = "\t" if out.suffix.lower() in (".tsv", ".tab") else source.separator or ","
    if isinstance(source, form) and source.separator in (None, separator):
        return source.extend(out, added, mark)
    typed = source.separator is None
    mark = "." if typed else mark
    rows = progress(added.beside(source.rows()), "Writing", total=table.height)
    if form is Delimited:
        return write_delimited(out, rows, separator, mark, typed)
    if form is Workbook:
        write_workbook(out, rows if typed else _with_numbers(rows, source.header, mark))
    else:
        columns = [_column(cells.take(table.positions - source.header - 1), mark) for cells in source.columns()]
        own = [name or f"column {number}" for number, name in enumerate(table.names, 1)]
        write_parquet(out, pa.table(columns, own), names, values)
    return []


def _format(table: Table, out: Path) -> type[Source]:
    suffix = out.suffix.lower()
    if suffix == table.source.path.suffix.lower():
        return type(table.source)
    if suffix not in FORMATS or suffix == ".xlsm":
        raise ValueError(f"The name {out.name} does not say what to write. End it in .csv, .tsv, .xlsx or .parquet.")
    return FORMATS[suffix]


def _with_numbers(rows: Iterable[Sequence[Any]], header: int, mark: str) -> Iterator[Sequence[Any]]:
    for position, row in enumerate(rows):
        numbers = [plain_number(cell, mark) if isinstance(cell, str) and position > header else None for cell in row]
        yield [cell if number is None else number for cell, number in zip(row, numbers, strict=True)]


def _column(cells: Cells, mark: str) -> pa.Array | Cells:
    """Numbers, if every cell that is not blank is plainly one, and otherwise the text as it was."""
    numbers = []
    for text in cells.fill_null("").to_pylist():
        numbers.append(plain_number(text, mark))
        if numbers[-1] is None and text.lower() not in BLANKS:
            return cells
    return pa.array(numbers) if any(number is not None for number in numbers) else cells
