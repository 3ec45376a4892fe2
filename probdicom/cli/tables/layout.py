"""Where the table lies in a file: below titles and units, above totals and footnotes."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probdicom.cli.tables.numbers import parse_numbers
from probdicom.cli.tables.text import BLANKS, Cells, fold, matches, spell, tidy, tidy_cells

HEAD_ROWS = 200  # the header must be among these
_EDGE_ROWS = 50
_TOTAL = re.compile(r"((grand )?totals?|totale|totaal|sum|summe|gesamt|average|mean|合计|合計|итого)( ?:)?", re.I)


def find_header(head: Iterable[Sequence[Any]], wanted: Sequence[str]) -> tuple[int, int]:
    """The header's position, and how many of the wanted names it has.

    It is the first of the well-filled rows that has the most of them.
    """
    rows = [[fold(spell(cell)) for cell in row] for row in head]
    filled = [sum(map(bool, row)) for row in rows]
    names = set(map(fold, wanted))
    widest = max(filled, default=0)
    scores = [
        (len(names.intersection(row)) if count >= min(widest, 2) else 0, count > widest / 2, -position)
        for position, (row, count) in enumerate(zip(rows, filled, strict=True))
    ]
    found, _, position = max(scores, default=(0, False, 0))
    return -position, found


def find_data(columns: Sequence[Cells]) -> tuple[np.ndarray, dict[int, str]]:
    """The positions of the rows that hold data, and what each other row with something in it is taken for."""
    occupied = np.zeros(len(columns[0]), bool)
    for cells in columns:
        occupied |= matches(cells, r"[^\s\x{a0}\x00]")
    rows = np.flatnonzero(occupied)
    skipped = {}
    if len(rows) > 3 and _are_units([_pick(cells, rows[:_EDGE_ROWS]) for cells in columns]):
        skipped[int(rows[0])], rows = "units", rows[1:]
    while len(rows) > 3 and (footer := _footer(columns, rows)):
        skipped[int(rows[-1])], rows = footer, rows[:-1]
    return rows, skipped


def _are_units(top: list[list[str]]) -> bool:
    """Only dashes, or words and perhaps dashes but no number in the first row of columns that hold numbers below."""
    if {cells[0] for cells in top} <= {"", "-"}:
        return True
    firsts = [cells[0] for cells in top if _are_numbers(cells[1:])]
    words = [cell for cell in firsts if cell.lower() not in BLANKS]
    return len(words) >= (1 if "-" in firsts else 2) and not any(re.match(r"[\W_]*\d(?!/)", cell) for cell in words)


def _footer(columns: Sequence[Cells], rows: np.ndarray) -> str | None:
    bottom = [_pick(cells, rows[-_EDGE_ROWS:]) for cells in columns]
    filled = [cells for cells in bottom if cells[-1]]
    if any(_TOTAL.fullmatch(cells[-1]) and cells[-1] not in cells[:-1] for cells in filled[:1]):
        return "totals"
    if len(filled) == 1 and bottom[0][-1] and len(columns) > 2:
        last, above = filled[0][-1], filled[0][:-1]
        # In a column of names, a lone name is a row with nothing known yet.
        if re.match(r"[#*`]|\w+: ", last) or (_are_numbers(above) and not re.match(r"[\W_]*\d", last)):
            return "a footnote"
    if len(filled) < len(columns) and sum(_ends_in_its_sum(cells, rows) for cells in columns) > len(filled) / 2:
        return "totals"
    return None


def _ends_in_its_sum(cells: Cells, rows: np.ndarray) -> bool:
    for mark in ".,":
        last, *rest = parse_numbers(tidy_cells(cells.take(rows[::-1][:_EDGE_ROWS])), mark)
        if 0 < 2 * max(filter(np.isfinite, rest), default=0) < last:  # the whole column is read only if it might
            return bool(np.isclose(np.nansum(parse_numbers(tidy_cells(cells.take(rows[:-1])), mark)), last, 1e-4))
    return False


def _are_numbers(cells: list[str]) -> bool:
    filled = pa.chunked_array([[cell for cell in cells if cell.lower() not in BLANKS]], pa.string())
    return len(filled) > 0 and pc.all(pc.match_substring_regex(filled, r"^\W*\d[\d\W]*([eE]\W?\d+)?$")).as_py()


def _pick(cells: Cells, rows: np.ndarray) -> list[str]:
    return [tidy(cells[row].as_py() or "") for row in rows]
