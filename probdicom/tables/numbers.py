"""Numbers as people write them: either decimal mark, thousands, currencies and percentages."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probdicom.tables.text import Cells, matches, only


def _pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(({thousands}\d{{2,3}})*{thousands}\d{{3}}|([ '’]\d{{3}})+)"
    return rf"^[+-]?((\d+|{grouped})({decimal}\d*)?|{decimal}\d+)([eE][+-]?\d+)?$"


_PATTERNS = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}
_UNIT = r"^([+-]?)\p{Sc} ?| ?[\p{Sc}%]$"


class Evidence(NamedTuple):
    """What a column's cells say about its decimal mark."""

    mark: str | None  # the one that most of the telling cells need
    doubtful: int | None  # the first cell, such as 1,234, that is another number under each mark


def evidence(cells: Cells) -> Evidence:
    cells = _bare(cells)
    point, comma = (matches(cells, _PATTERNS[mark]) for mark in ".,")
    lead = int(point.sum()) - int(comma.sum())
    if lead:
        return Evidence("." if lead > 0 else ",", None)
    doubtful = np.flatnonzero(point & comma & matches(cells, "[.,]"))
    return Evidence(None, int(doubtful[0]) if len(doubtful) else None)


def parse_numbers(cells: Cells, mark: str) -> np.ndarray:
    """NaN for a cell that is null or not a finite number. 12% is 0.12, as in a spreadsheet."""
    bare = _bare(cells)
    digits = only(bare, matches(bare, _PATTERNS[mark]))
    digits = pc.replace_substring_regex(digits, rf"[ '’+{',' if mark == '.' else '.'}]", "")
    values = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy().copy()
    values[np.isinf(values)] = np.nan
    if bare is not cells and np.isfinite(values).any():
        units = pc.replace_substring_regex(cells, r"[^\p{Sc}%]", "").fill_null("").to_numpy()
        usual = Counter(units[np.isfinite(values)]).most_common(1)[0][0]
        # Dollars among euros, or a bare 12 among percentages, are on another scale. A bare 12 among dollars is not.
        values[(units != usual) & ((units != "") | (usual == "%"))] = np.nan
        values /= 100 if usual == "%" else 1
    return values


def plain_number(text: str, mark: str) -> int | float | None:
    """The number that a cell can become in a typed file with nothing lost: not 007, nor a 16-digit card number."""
    found = re.fullmatch(rf"-?(?:0|[1-9][0-9]{{0,14}})(\{mark}[0-9]+(?:[eE][+-]?[0-9]{{1,2}})?|[eE]-[0-9]+)?", text)
    if not found:
        return None
    return float(text.replace(",", ".")) if found[1] else int(text)


def _bare(cells: Cells) -> Cells:
    """Without currency and percent signs, and with an accountant's (12) as -12."""
    if not matches(cells, r"[\p{Sc}%(]").any():
        return cells
    return pc.replace_substring_regex(pc.replace_substring_regex(cells, r"^\((.*)\)$", r"-\1"), _UNIT, r"\1")
