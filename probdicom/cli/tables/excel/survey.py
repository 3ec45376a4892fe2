"""What a sheet's XML says and openpyxl's streaming reader does not: its true extent, merges and stale formulas."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import IO
from xml.parsers import expat

from openpyxl.utils import column_index_from_string
from openpyxl.worksheet.cell_range import CellRange


@dataclass
class Cursor:
    """Where a stream of elements has got to, from 1. A row or a cell that does not say so follows the last."""

    row: int = 0
    column: int = 0

    def move(self, tag: str, reference: str | None) -> None:
        if tag == "c":
            self.column = column_index_from_string(reference.rstrip("0123456789")) if reference else self.column + 1
        elif tag == "row":
            self.row, self.column = int(float(reference)) if reference else self.row + 1, 0


@dataclass
class Survey:
    """Rows and columns count from 1."""

    ends: dict[int, int] = field(default_factory=dict)  # of each row that holds something, the last column that does
    merges: list[CellRange] = field(default_factory=list)
    uncalculated: dict[int, list[int]] = field(default_factory=dict)  # row -> columns


def survey(sheet: IO[bytes], awaits_calculation: bool) -> Survey:
    """`awaits_calculation` is the workbook's word that its formulas' values may be stand-ins: XlsxWriter's are 0."""
    found, cursor, parser = Survey(), Cursor(), expat.ParserCreate()
    results: dict[tuple[int, int], str] = {}  # of formulas
    in_cells, is_text = False, False

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal in_cells, is_text
        tag = name.rpartition(":")[2]
        parser.CharacterDataHandler = None
        if tag in ("c", "row"):
            cursor.move(tag, attributes.get("r"))
            in_cells, is_text = tag == "c", attributes.get("t") in ("str", "inlineStr")
        elif tag in ("v", "f", "is") and in_cells:
            found.ends[cursor.row] = cursor.column
            place = cursor.row, cursor.column
            if tag == "f":
                results[place] = ""
            elif is_text and place in results:
                results[place] = "text, perhaps empty"
            elif place in results:
                parser.CharacterDataHandler = lambda text: results.update({place: results[place] + text.strip()})
        elif tag == "mergeCell":
            found.merges.append(CellRange(attributes["ref"]))
        elif tag == "extLst":  # which has formulas of its own
            in_cells = False

    parser.StartElementHandler = start
    parser.ParseFile(sheet)
    stand_ins = {"", "0"} if awaits_calculation and set(results.values()) <= {"", "0"} else {""}
    found.uncalculated = defaultdict(list)
    for (row, column), result in results.items():
        if result in stand_ins:
            found.uncalculated[row].append(column)
    return found
