"""One table, saved in many ways, gives the same inputs and labels."""

import csv
import io
import re
import zipfile
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest

from probdicom.cli.tables import source

HEADER = ["day", "größe", "site", "y"]
ROWS = [
    [date(2024, 1, 31), 1.234, "north", 1250.5],
    [date(2024, 2, 1), -2.5, "Köln, süd", None],
    [date(2024, 2, 13), None, "north", 3.0],
    [date(2024, 3, 2), 4.0, "Köln, süd", 4.25],
    [date(2024, 3, 3), 5.125, None, -5.0],
    [date(2024, 3, 20), 6.0, "north", 6.0],
    [date(2024, 4, 5), 7.5, "north", None],
]


def text(rows=(HEADER, *ROWS), comma=False, **dialect):
    file = io.StringIO()
    rows = [[str(cell).replace(".", ",") if comma and type(cell) is float else cell for cell in row] for row in rows]
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return file.getvalue()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def assert_is_the_table(parsed):
    day, size, site, y = zip(*ROWS, strict=True)
    assert parsed.inputs.shape == (7, 3)
    assert parsed.inputs.iloc[:, 0].dt.date.tolist() == list(day)
    np.testing.assert_array_equal(parsed.inputs.iloc[:, 1], np.array(size, float))
    assert [None if pd.isna(cell) else cell for cell in parsed.inputs.iloc[:, 2]] == list(site)
    np.testing.assert_array_equal(parsed.labels, np.array(y, float))


SAVED = {
    "plain": text(),
    "windows": text(lineterminator="\r\n").encode("cp1252"),
    "byte order mark": text().encode("utf-8-sig"),
    "unicode text": text(delimiter="\t").encode("utf-16"),
    "old mac": text(lineterminator="\r"),
    "decomposed accents": text().replace("ö", "o\u0308", 2),
    "semicolons and decimal commas": text(comma=True, delimiter=";"),
    "quoted decimal commas": text(comma=True),
    "bars": text(delimiter="|"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "spaces after separators": re.sub(",(?! )", ", ", text()),
    "title": "Survey of y, 2024\ny\n\n" + text(),
    "separator line": "sep=;\n" + text(delimiter=";"),
    "two header rows": text([["", "inputs", "", "result"], HEADER, *ROWS]),
    "units": text([HEADER, ["", "m2", "", "1/s"], *ROWS]),
    "one unit among dashes": text([HEADER, ["", "-", "", "$"], *ROWS]),
    "totals and a footnote": text([HEADER, *ROWS, [], ["Total", 21.359, "", 1258.75], ["Source: our survey"]]),
    "unnamed totals": text([HEADER, *ROWS, ["", 21.359, "", ""]]),
    "empty rows and columns": text([["", *row, ""] for row in [HEADER, *ROWS[:2], [""] * 4, *ROWS[2:], [""] * 4]]),
    "an index": text([["", *HEADER], *([index, *row] for index, row in enumerate(ROWS))]),
    "an index that pandas read back": text([["Unnamed: 0", *HEADER], *([3 * i % 7, *r] for i, r in enumerate(ROWS))]),
    "short rows": text().replace(",\n", "\n"),
    "columns reversed": text([row[::-1] for row in [HEADER, *ROWS]]),
    "header in capitals": text([[name.upper() + " " for name in HEADER], *ROWS]),
    "a category in capitals": text().replace("north", " NORTH", 1),
    "words for missing": text([[cell if cell is not None else "N/A" for cell in row] for row in [HEADER, *ROWS]]),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_text_files(read, content, monkeypatch):
    monkeypatch.setattr(source, "_PIECE_CELLS", 5)  # pieces and blocks meet inside the table
    monkeypatch.setattr(source, "_BLOCK_BYTES", 100)
    assert_is_the_table(read(content))


def test_parquet(read, tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER, index=[5, 3, 9, 1, 0, 7, 2])
    frame.astype({"site": "category"}).to_parquet(tmp_path / "table.parquet")
    assert_is_the_table(read(tmp_path / "table.parquet"))


def test_the_sheet_with_the_target_is_found(read, tmp_path):
    path = workbook(tmp_path / "table.XLSX", About=[["Notes"]], Data=[["A title"], [], HEADER, *ROWS])
    assert_is_the_table(read(path))


def test_two_such_sheets_need_a_choice(read, tmp_path):
    path = workbook(tmp_path / "table.xlsx", Old=[HEADER, *ROWS[:3]], New=[HEADER, *ROWS])
    with pytest.raises(ValueError, match=r"'Old', 'New'.*--sheet"):
        read(path)
    with pytest.raises(ValueError, match="no sheet 'Newer'"):
        read(path, sheet="Newer")
    assert_is_the_table(read(path, sheet="new"))


def test_a_workbook_s_numbers_keep_their_point_beside_text_with_commas(read, tmp_path):
    rows = [["typed", "text", "y"], *([row + 1.125, f"{row},5", f"{row + 1}.750"] for row in range(6))]
    parsed = read(workbook(tmp_path / "table.xlsx", Data=rows))
    assert (*parsed.inputs.loc[0, ["typed", "text"]], parsed.labels[0]) == (1.125, 0.5, 1750)


@pytest.mark.parametrize(("cell", "named"), [("#DIV/0!", "#DIV/0!"), ("=B2*2", "formula with no saved value")])
def test_a_workbook_s_failed_formula_is_not_a_blank(read, tmp_path, cell, named):
    with pytest.raises(ValueError, match=f"{named}' in row 9"):
        read(workbook(tmp_path / "table.xlsx", Data=[HEADER, *ROWS, [*ROWS[0][:3], cell]]))


def test_skipped_rows_are_named(read):
    assert read(SAVED["totals and a footnote"]).warnings == [
        "Row 10 is taken for totals, not data.",
        "Row 11 is taken for a footnote, not data.",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("x,y\n", "a header but no rows"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "is not text"),
        ("1,2\n3,4\n", "Row 1 holds numbers"),
        ("x y\n1 2\n", "It has one column"),
        ("a,b\n1,2\n", "no column 'y'. Its columns are 'a', 'b'"),
        ("x,y,y\n1,2,3\n", "several columns named 'y'"),
        (text().replace('"', "", 2), "Row 3 .* has 5 cells, but the header in row 1 has 4"),
        (text() + '2024-05-01,1,"north,2\n2024-05-02,1,north,2\n', "Row 9 .* quote"),
    ],
)
def test_unreadable_text_is_explained(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(("name", "message"), [("t.xlsx", "damaged"), ("t.parquet", "damaged"), ("t.xls", "as .xlsx")])
def test_a_misnamed_file_is_explained(read, tmp_path, name, message):
    (tmp_path / name).write_text(text(), encoding="utf-8")
    with pytest.raises(ValueError, match=message):
        read(tmp_path / name)


def test_an_archive_that_is_no_workbook_is_explained(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "table.xlsx", "w") as archive:
        archive.writestr("table.csv", text())
    with pytest.raises(ValueError, match="not an Excel workbook"):
        read(tmp_path / "table.xlsx")
