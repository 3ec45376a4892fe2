"""What Excel and other programs really write into a workbook."""

import re
from datetime import date
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pytest
from openpyxl.worksheet.table import Table as ExcelTable

from probdicom.cli.tables.reading import read_like
from probdicom.cli.tables.table import Table
from probdicom.cli.tables.values import Conventions

SHEET = "xl/worksheets/sheet1.xml"
ROWS = [["x", "site", "y"], *([row + 0.5, "ab"[row % 2], row * row] for row in range(6))]


@pytest.fixture
def saved(tmp_path):
    """A workbook of ROWS after `change` to its sheet, and then the replacements in its XML."""

    def saved(change=lambda sheet: None, *replacements, name="in.xlsx", parts=()):
        book = openpyxl.Workbook()
        for row in ROWS:
            book.active.append(row)
        change(book.active)
        book.save(tmp_path / "plain.xlsx")
        contents = unpacked(tmp_path / "plain.xlsx")
        for old, new in replacements:
            assert any(re.search(old, text) for text in contents.values())
            contents = {part: re.sub(old, new, text) for part, text in contents.items()}
        with ZipFile(tmp_path / name, "w") as archive:
            for part, text in (contents | dict(parts)).items():
                archive.writestr(part, text)
        return tmp_path / name

    return saved


def unpacked(path):
    with ZipFile(path) as archive:
        return {name: archive.read(name).decode().replace(" />", "/>") for name in archive.namelist()}


def put(**cells):
    return lambda sheet: [sheet.__setitem__(name, value) for name, value in cells.items()]


@pytest.mark.parametrize(
    "cell",
    [
        '<c r="B2" t="inlineStr"><is><r><t>a</t></r><r><t xml:space="preserve"> </t></r><r><t>b</t></r></is></c>',
        '<c r="B2" cm="1"><f t="array" ref="B2:B3">_xlfn.SEQUENCE(2)</f><v>1</v></c>',
        '<c r="B2"><f>A2/3</f><v>0.16666666666666666</v></c>',
        '<c r="B2" t="inlineStr"><is><t>_x005F_x000D_ &lt;&amp;&#13;</t></is></c>',
    ],
    ids=["rich text", "dynamic array", "formula's value", "escapes"],
)
def test_cells_and_parts_that_openpyxl_would_change_are_kept(saved, add, cell):
    parts = {"xl/metadata.xml": "<metadata/>", "xl/drawings/drawing1.xml": "<shapes/>"}
    path = saved(put(), ('<c r="B2".*?</c>', cell), parts=parts)
    before, after = unpacked(path), unpacked(add(path, "out.xlsx").path)
    assert cell in after[SHEET]
    assert {part for part in before if before[part] != after[part]} <= {SHEET, "xl/workbook.xml"}


def test_a_sheet_with_prefixes_and_without_references_is_added_to(saved, add):
    sheet = re.sub(r' r="\w+"', "", unpacked(saved())[SHEET]).replace("xmlns=", "xmlns:x=")
    out = add(saved(parts={SHEET: re.sub(r"<(/?)(?=\w)", r"<\1x:", sheet)}), "out.xlsx").path
    assert pd.read_excel(out).to_numpy().tolist() == [[*row, number + 0.5] for number, row in enumerate(ROWS[1:])]


def test_added_cells_replace_formats_but_not_a_formula_that_shows_nothing(saved, add):
    def change(sheet):
        sheet["E3"].number_format = sheet["G3"].number_format = "yyyy"
        sheet["D2"] = '=""'

    out = add(saved(change, ('<c r="D2">', '<c r="D2" t="str">')), "out.xlsx").path
    assert re.findall(r'<c r="(\w)3"', unpacked(out)[SHEET]) == list("ABCEG")
    sheet = openpyxl.load_workbook(out).active
    assert [sheet[name].value for name in ("D2", "E1", "E3")] == ['=""', "new", 1.5]


def test_escapes_are_read(saved, read, add):
    path = saved(put(C1="y_x000D_\n(kg)", B2="a_x0009__xD83D__xDE00_"))
    assert read(path, "y (kg)").inputs["site"][0] == "a 😀"
    assert pd.read_csv(add(path, "out.csv", target="y (kg)").path).columns[2] == "y\r\n(kg)"


def test_a_model_that_learned_the_escapes_still_finds_its_column_and_categories(saved, read):
    path = saved(put(B1="the_x000D_\nsite", B2="a_x000D_\nb"))
    recipe = read(path).recipe
    recipe.kinds, recipe.levels = {"the_x000D_ site": "category"}, {"the_x000D_ site": ["a", "a_x000D_ b", "b"]}
    assert read_like(Table(path, list(recipe.kinds)), recipe, Conventions()).inputs.iloc[0, 0] == "a_x000D_ b"


def test_a_merged_cell_counts_for_each_of_its_rows_and_a_merged_footnote_for_none(saved, read, add):
    def merge(sheet):
        sheet["A9"] = "Source: our survey"
        for cells in ("B2:B4", "B5:B6", "A9:C11"):
            sheet.merge_cells(cells)

    assert "".join(read(saved(merge)).inputs["site"]) == "aaabbb"
    assert "".join(pd.read_csv(add(saved(merge), "out.csv").path)["site"][:6]) == "aaabbb"


def test_a_name_merged_over_two_rows_of_a_header(saved, read):
    def merge(sheet):
        sheet.insert_rows(1)
        put(A1="x", C1="results")(sheet)
        sheet.merge_cells("A1:A2")

    assert list(read(saved(merge)).inputs) == ["site", "x"]


@pytest.mark.parametrize("value", ["<v/>", "<v>0</v>"], ids=["openpyxl", "XlsxWriter"])
def test_formulas_without_values_are_named_as_such(saved, read, value):
    formulas = put(D1="f", **{f"D{row}": f"=A{row}*2" for row in range(2, 8)})
    recipe = read(saved(put(D1="f", D2=1, D3=2))).recipe
    parsed = read(path := saved(formulas, ("</f><v(/>|></v>)", "</f>" + value)))
    assert parsed.account["left out, formulas with no values"] == ["f"]
    assert "Its formulas have no values: open in.xlsx" in parsed.warnings[0]
    with pytest.raises(ValueError, match="formulas have no values"):
        read(path, "f")
    with pytest.raises(ValueError, match="formulas have no values"):
        read_like(Table(path, ["f"]), recipe, Conventions())


def test_a_formula_that_was_calculated_to_0_is_read(saved, read):
    path = saved(put(A2="=1-1"), ("</f><v(/>|></v>)", "</f><v>0</v>"), (' fullCalcOnLoad="1"', ""))
    assert read(path).inputs["x"][0] == 0


def test_a_filter_takes_in_the_added_columns(saved, add):
    written = unpacked(add(saved(lambda sheet: setattr(sheet.auto_filter, "ref", "A1:C7")), "out.xlsx").path)
    assert '<autoFilter ref="A1:D7"' in written[SHEET]
    assert "'Sheet'!$A$1:$D$7" in written["xl/workbook.xml"]


def test_a_table_takes_in_the_added_columns_or_is_warned_of(saved, add):
    def change(sheet):
        sheet["A1"] = "two\nlines"
        sheet.add_table(ExcelTable(displayName="T", ref="A1:C7"))

    out = add(saved(change), "out.xlsx")
    table = openpyxl.load_workbook(out.path).active.tables["T"]
    assert (table.ref, table.autoFilter.ref, out.warnings) == ("A1:D7", "A1:D7", [])
    assert [(column.id, column.name) for column in table.tableColumns] == [
        *enumerate(["two\nlines", "site", "y", "new"], 1)
    ]

    out = add(saved(lambda sheet: sheet.add_table(ExcelTable(displayName="T", ref="A1:B7"))), "out.xlsx")
    assert "outside the table 'T'" in out.warnings[0]


def test_macros_stay_only_in_a_workbook_named_for_them(saved, add):
    link = '<Relationship Id="rId99" Type="http://schemas.microsoft.com/x/vbaProject" Target="vbaProject.bin"/>'
    path = saved(
        put(),
        (r"openxmlformats-officedocument.spreadsheetml.sheet.main", "ms-excel.sheet.macroEnabled.main"),
        ('(?=<Relationship [^>]*/worksheet")', link),
        name="in.xlsm",
        parts={"xl/vbaProject.bin": "code"},
    )
    assert unpacked(add(path, "out.xlsm").path)["xl/vbaProject.bin"] == "code"
    assert not re.search("vbaProject|macroEnabled", str(unpacked(add(path, "out.xlsx").path)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("schemas.openxmlformats.org/(officeDocument|spreadsheetml)/2006", r"purl.oclc.org/ooxml/\1", "Strict Open"),
        ("<fill><patternFill/></fill>", "<fill/>", "a style or a cell that cannot be read"),
        ("<v>9</v>", "<v>nine</v>", "a style or a cell that cannot be read"),
    ],
)
def test_what_cannot_be_read_says_what_to_save_instead(saved, read, old, new, message):
    with pytest.raises(ValueError, match=rf"{message}.* save it as Excel Workbook \(.xlsx\)"):
        read(saved(put(), (old, new)))


def test_dates_and_characters_that_a_sheet_cannot_hold_become_text(tmp_path, add):
    days, notes = [date(1899, 12, 31), date(1900, 3, 1)], ["\0\uffff", "_x0041_\r"]
    pd.DataFrame({"day": days, "note": notes, "y": [0.1 + 0.2, 2]}).to_parquet(tmp_path / "in.parquet")
    out = add(tmp_path / "in.parquet", "out.xlsx")
    assert out.warnings == ["Excel has no dates before 1900, so out.xlsx has 1 date as text."]
    assert list(Table(out.path, ["y"]).source.rows())[1:] == [
        ["1899-12-31", notes[0], 0.1 + 0.2, 0.5],
        [pd.Timestamp(days[1]), notes[1], 2, 1.5],
    ]
