"""CSV, TSV and their like."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

import chardet
import clevercsv

from probdicom.cli.tables.layout import HEAD_ROWS, find_header
from probdicom.cli.tables.limits import refuse_if_huge
from probdicom.cli.tables.numbers import plain_number
from probdicom.cli.tables.source import Added, Source, progress, transpose
from probdicom.cli.tables.text import Cells, counted, quoted, spell

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_ENCODINGS = (  # those that spreadsheets save in
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp932", "cp949", "gb18030"),
    *(f"cp{page}" for page in range(1250, 1258)),
)


class Delimited(Source):
    separator: str

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.path = path
        size = path.stat().st_size
        with path.open("rb") as file:
            start = file.read(1_000_000)
        cells = start.count(b"\n") + max(start.count(separator.encode()) for separator in _SEPARATORS)
        refuse_if_huge(path, size, cells * size / len(start))

        encoding = chardet.detect(path.read_bytes(), max_bytes=size, include_encodings=_ENCODINGS)["encoding"]
        if encoding is None:
            raise ValueError(f"{path.name} is not text. Save the table as .csv, .tsv, .xlsx or .parquet.")
        self.encoding = "utf-8" if encoding == "ascii" else encoding
        if not self.encoding.lower().startswith("utf"):
            self.doubt = f"The file's encoding is taken to be {encoding}. If its letters look wrong, save it as UTF-8."

        with path.open(encoding=self.encoding) as text:
            sample = text.read(20_000) + text.readline(1_000_000)
        if not sample.strip(" \r\n" + "".join(_SEPARATORS)):
            raise ValueError(f"{path.name} is empty.")
        dialect = clevercsv.Sniffer().sniff(sample.replace("\0", ""), delimiters=list(_SEPARATORS))
        self.separator = (dialect and dialect.delimiter) or ","
        self.description = f"text separated by {_SEPARATORS[self.separator]}"

        head = list(islice(self.rows(), HEAD_ROWS))
        self.header, _ = find_header(head, wanted)
        self.names = head[self.header]
        # Some programs end every row but the header with a separator. In only some rows, one more has shifted cells.
        lengths = [len(row) for row in head[self.header + 1 :] if "".join(row).strip()]
        self._longest = max(len(self.names), mode(lengths or [0]))

    def rows(self) -> Iterator[list[str]]:
        return (cells for cells, _ in self._records())

    def columns(self) -> list[Cells]:
        return transpose(self._body(), len(self.names))

    def extend(self, out: Path, added: Added, mark: str) -> list[str]:
        """Each record is copied as it was typed, quotes and line end included."""
        with out.open("w", encoding=self.encoding, newline="") as file:
            for row, (cells, typed) in enumerate(progress(self._records(), "Writing", total=len(added.values))):
                if new := added.cells(row):
                    record = typed.rstrip("\r\n")
                    padding = self.separator * (added.after - len(cells) + 1)
                    typed = record + padding + _record(new, self.separator, mark) + typed[len(record) :]
                elif row > self.header and len(cells) == added.after:
                    record = typed.rstrip("\r\n")
                    typed = record + self.separator * len(added.names) + typed[len(record) :]
                file.write(typed)
        return []

    def _body(self) -> Iterator[list[str]]:
        width = len(self.names)
        for row, cells in islice(enumerate(self.rows(), 1), self.header + 1, None):
            surplus = len(cells) > width and "".join(cells if len(cells) > self._longest else cells[width:]).strip()
            if surplus and not cells[0].startswith("# "):
                raise ValueError(
                    f"Row {row} of {self.path.name} has {len(cells)} cells, but the header in row {self.header + 1} "
                    f"has {width}. Name every column, and put quotes around a cell that holds {self.separator!r}."
                )
            yield cells

    def _records(self) -> Iterator[tuple[list[str], str]]:
        """Each row's cells, and the text that they came from."""
        lines: list[str] = []

        def remembered(file: Iterable[str]) -> Iterator[str]:
            for line in file:
                lines.append(line)
                yield line

        with self.path.open(encoding=self.encoding, newline="") as file:
            # Strict, or a quote that is never closed would swallow the rest of the file.
            reader = csv.reader(remembered(file), delimiter=self.separator, skipinitialspace=True, strict=True)
            done = 0
            try:
                for cells in reader:
                    yield cells, "".join(lines)
                    lines.clear()
                    done += 1
            except csv.Error as error:
                raise ValueError(
                    f"Row {done + 1} of {self.path.name} has a stray quote or a cell too long ({error}): "
                    f"{quoted(lines[:1])}. Inside quotes, write a quote twice."
                ) from None


def write_delimited(out: Path, rows: Iterable[Sequence[Any]], separator: str, mark: str, typed: bool) -> list[str]:
    """A new text file. If the rows were `typed`, text that a spreadsheet would run is marked as text."""
    marked = 0
    with out.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        for row in rows:
            cells = [_spelt(cell, mark) for cell in row]
            for index, cell in enumerate(row if typed else ()):
                if isinstance(cell, str) and re.match(r"\s*[=+@-].", cell, re.S) and plain_number(cell, mark) is None:
                    cells[index] = "'" + cell
                    marked += 1
            writer.writerow(cells)
    warning = f"An apostrophe now starts {counted(marked, 'cell')} of text that a spreadsheet would take for a formula."
    return [warning] if marked else []


def _record(values: Sequence[Any], separator: str, mark: str) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=separator, lineterminator="").writerow(_spelt(value, mark) for value in values)
    return line.getvalue()


def _spelt(value: Any, mark: str) -> str:
    return repr(value).replace(".", mark) if isinstance(value, float) else spell(value)
