"""Excel workbooks."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import copy
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from probdicom.cli.tables.layout import HEAD_ROWS, find_header
from probdicom.cli.tables.limits import refuse_if_huge
from probdicom.cli.tables.source import Added, Source, progress, transpose
from probdicom.cli.tables.text import Cells, find_name, quoted, spell

MAX_ROWS, MAX_COLUMNS, MAX_TEXT = 1_048_576, 16_384, 32_767  # Excel's own
MAX_EDITED_BYTES = 100_000_000  # unpacked; editing a workbook takes about ten times that in memory


class Workbook(Source):
    def __init__(self, path: Path, wanted: Sequence[str], sheet: str | None) -> None:
        self.path = path
        with self._readable(), ZipFile(path) as archive:
            self.size = sum(member.file_size for member in archive.infolist())
        refuse_if_huge(path, self.size)

        with self._opened() as book:
            heads = {each.title: list(islice(_values(each), HEAD_ROWS)) for each in book.worksheets}
        titles = list(heads)
        if sheet is not None:
            if (index := find_name(sheet, titles)) is None:
                raise ValueError(f"{path.name} has no sheet {sheet!r}. Its sheets are {quoted(titles, 20)}.")
            titles = [titles[index]]
        headers = {title: find_header(heads[title], wanted) for title in titles if any(map(any, heads[title]))}
        if not headers:
            raise ValueError(f"{path.name} is empty." if sheet is None else f"The sheet {sheet!r} is empty.")
        most = max(found for _, found in headers.values())
        self.sheet, *others = (title for title, (_, found) in headers.items() if found == most)
        if most and others:
            raise ValueError(
                f"The sheets {quoted([self.sheet, *others])} of {path.name} each have such a table. "
                "Choose one with --sheet."
            )
        self.header = headers[self.sheet][0]
        self.names = _trimmed([spell(cell) for cell in heads[self.sheet][self.header]])
        self.description = f"the sheet {self.sheet!r}"

    def rows(self) -> Iterator[Sequence[Any]]:
        with self._opened() as book:
            yield from _values(book[self.sheet])

    def columns(self) -> list[Cells]:
        return transpose(self._body(), len(self.names))

    def extend(self, out: Path, added: Added, mark: str) -> list[str]:
        if self.size > MAX_EDITED_BYTES:
            write_workbook(out, progress(added.beside(self.rows()), "Writing", total=len(added.values)), self.sheet)
            return [f"{self.path.name} is too large to edit, so {out.name} has the values of one sheet, unformatted."]
        with self._readable(), warnings.catch_warnings(record=True, action="always", category=UserWarning) as lost:
            book = openpyxl.load_workbook(self.path, rich_text=True, keep_vba=out.suffix.lower() == ".xlsm")
        sheet = book[self.sheet]
        merged = [cells.max_col for cells in sheet.merged_cells.ranges if cells.max_row > self.header]
        first = max([added.after, *merged]) + 1
        for row in progress(range(len(added.values)), "Writing"):
            for column, value in enumerate(added.cells(row), first):
                cell = sheet.cell(row + 1, column)
                _put(cell, value)
                if row == self.header:
                    cell.font = copy(sheet.cell(row + 1, added.after).font)
        book.save(out)
        notes = [
            f"In {out.name}: {message}." for message in dict.fromkeys(str(each.message).rstrip(".") for each in lost)
        ]
        if any(cell.data_type == "f" for each in book.worksheets for cell in each._cells.values()):
            notes.append(f"The formulas in {out.name} have no values until a spreadsheet opens and saves it.")
        return notes

    def _body(self) -> Iterator[list[str]]:
        """The values below the header. A formula that was never calculated is spelt out, lest it pass for a blank."""
        formulas = self._formulas()
        behind = 0  # the second pass is slow, so it runs only as far as needed
        with closing(formulas), self._opened() as book:
            book[self.sheet].reset_dimensions()
            for position, cells in enumerate(book[self.sheet].iter_rows()):
                texts = [spell(cell.value) for cell in cells]
                behind += 1
                if any(map(_may_be_uncalculated, cells)):
                    typed = next(islice(formulas, behind - 1, None))
                    behind = 0
                    texts = [
                        "=formula with no saved value" if formula and _may_be_uncalculated(cell) else text
                        for cell, text, formula in zip(cells, texts, typed, strict=True)
                    ]
                if position > self.header:
                    self.typed_fractions |= {index for index, cell in enumerate(cells) if type(cell.value) is float}
                    yield _trimmed(texts)

    def _formulas(self) -> Any:
        with self._opened(values=False) as book:
            book[self.sheet].reset_dimensions()
            for cells in book[self.sheet].iter_rows():
                yield [cell.data_type == "f" for cell in cells]

    @contextmanager
    def _opened(self, values: bool = True) -> Iterator[openpyxl.Workbook]:
        with self._readable(), closing(openpyxl.load_workbook(self.path, read_only=True, data_only=values)) as book:
            yield book

    @contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except (BadZipFile, KeyError, SyntaxError, ZlibError) as error:
            raise ValueError(
                f"{self.path.name} is damaged, has a password or is not an Excel workbook ({error})."
            ) from None


def write_workbook(out: Path, rows: Iterable[Sequence[Any]], title: str = "Sheet1") -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(title)
    for row in rows:
        sheet.append([None if value in (None, "") else _put(WriteOnlyCell(sheet), value) for value in row])
    book.save(out)


def _put(cell: Any, value: Any) -> Any:
    if isinstance(value, float) and math.isnan(value):
        return cell
    fits = isinstance(value, date | time | timedelta) and getattr(value, "tzinfo", None) is None
    largest = 1e15 if isinstance(value, int) else math.inf  # Excel would round a longer identifier
    if fits or (isinstance(value, int | float | Decimal) and math.fabs(value) < largest):
        cell.value = value
        return cell
    text = ILLEGAL_CHARACTERS_RE.sub(lambda found: f"_x{ord(found[0]):04X}_", spell(value))  # Excel's own escape
    if len(text) > MAX_TEXT:
        raise ValueError(f"The cell {quoted([text])} is longer than Excel allows. Write a .csv or .parquet file.")
    cell.value = text
    cell.data_type = "s"  # or text that starts with = would become a formula
    return cell


def _values(sheet: Any) -> Iterator[Sequence[Any]]:
    sheet.reset_dimensions()  # some programs record them wrongly
    return sheet.iter_rows(values_only=True)


def _trimmed(texts: list[str]) -> list[str]:
    """Cells that hold only formatting would push the added columns out of sight."""
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _may_be_uncalculated(cell: Any) -> bool:
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "row")
