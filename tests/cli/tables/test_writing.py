from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import Font

from probdicom.cli.tables import writing
from probdicom.cli.tables.reading import added_names
from probdicom.cli.tables.table import Table
from probdicom.cli.tables.writing import check_writable, write_table


def cells(path, sheet=None):
    book = openpyxl.load_workbook(path)
    return [[(cell.value, cell.data_type) for cell in row] for row in (book[sheet] if sheet else book.active)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_file_changes_only_by_what_is_added(tmp_path, encoding, add):
    lines = [
        ("Größen\r\n", ""),
        ('"x";note;y\r\n', ";new"),
        ('1,50; "two\r\nlines; ""quoted""";007\r\n', ";0,5"),
        (";;\r\n", ";"),
        ("\r\n", ""),
        ("2\n", ";;;1,5"),
        ("3;=1+1;NA", ";2,5"),
    ]
    (tmp_path / "in.csv").write_bytes("".join(line for line, _ in lines).encode(encoding))
    add(tmp_path / "in.csv", "out.csv", ",")
    expected = "".join(line.rstrip("\r\n") + new + line[len(line.rstrip("\r\n")) :] for line, new in lines)
    assert (tmp_path / "out.csv").read_bytes() == expected.encode(encoding)


def test_added_names_keep_the_header_s_spelling(read, tmp_path):
    target, path, out = "dust (µg/m³)", tmp_path / "table.csv", tmp_path / "out.csv"
    parsed = read((f"Größe,{target}\n" + "1,2\n2,3\n" * 3).encode("cp1252"), target)
    names = added_names(parsed.recipe.target)
    write_table(Table(path, [target]), out, dict.fromkeys(names, np.ones(6)), ".")
    assert out.read_text("cp1252").startswith(f"Größe,{target},{target}_predicted,")
    with pytest.raises(ValueError, match="already has"):
        check_writable(Table(out, [target]), path, names)


def test_an_added_cell_that_holds_the_separator_is_quoted(tmp_path, add):
    (tmp_path / "in.csv").write_text('x,y\n"1,5",2\n')
    add(tmp_path / "in.csv", "out.csv", ",", **{"a, b": [0.5]})
    assert (tmp_path / "out.csv").read_text() == 'x,y,"a, b"\n"1,5",2,"0,5"\n'


def test_text_stays_text_in_a_new_workbook(tmp_path, add):
    (tmp_path / "in.csv").write_text("=x;code;y\n=1+1;007;1,5\n#N/A;4111111111111111;-2\n\x1b;12;\n" + "a;1;2\n" * 50)
    add(tmp_path / "in.csv", "out.xlsx", ",", **{"=new": np.arange(53) + 0.5})
    assert cells(tmp_path / "out.xlsx")[:4] == [
        [("=x", "s"), ("code", "s"), ("y", "s"), ("=new", "s")],
        [("=1+1", "s"), ("007", "s"), (1.5, "n"), (0.5, "n")],
        [("#N/A", "s"), ("4111111111111111", "s"), (-2, "n"), (1.5, "n")],
        [("_x001B_", "s"), (12, "n"), (None, "n"), (2.5, "n")],
    ]


@pytest.fixture
def book(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["=1+2"])
    sheet = book.create_sheet("Data")
    for row in [["Title"], ["when", "note", "y"], [datetime(2024, 1, 31), "=1+1", 1.25], [], [None, "b", None]]:
        sheet.append(row)
    sheet["B3"].data_type = "s"
    sheet["C3"].font = Font(bold=True)
    book.save(tmp_path / "in.xlsx")
    return tmp_path / "in.xlsx"


def test_a_workbook_keeps_its_cells(book, tmp_path, add):
    assert add(book, "out.xlsx", **{"=new": [0.5, 1.5]}).warnings == []
    written = cells(tmp_path / "out.xlsx", "Data")
    assert [row[:3] for row in written] == cells(book, "Data")
    assert [row[3] for row in written] == [(None, "n"), ("=new", "s"), (0.5, "n"), (None, "n"), (1.5, "n")]
    assert cells(tmp_path / "out.xlsx", "Sheet") == [[("=1+2", "f")]]
    assert openpyxl.load_workbook(tmp_path / "out.xlsx")["Data"]["C3"].font.bold


def test_columns_are_added_next_to_the_last_value_or_merged_cell(book, tmp_path, add):
    edited = openpyxl.load_workbook(book)
    edited["Data"]["Z3"].font = Font(bold=True)
    edited["Data"].merge_cells("C2:D2")
    edited.save(book)
    add(book, "out.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook(tmp_path / "out.xlsx")["Data"]["E"]][1:3] == ["new", 0.5]


def test_a_workbook_s_text_does_not_become_a_formula_in_a_text_file(book, tmp_path, add):
    (warning,) = add(book, "out.csv").warnings
    assert (tmp_path / "out.csv").read_text().splitlines()[2] == "2024-01-31T00:00:00,'=1+1,1.25,0.5"
    assert "1 cell" in warning


def test_parquet_keeps_its_types(tmp_path, add):
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(["2024-01-31", None], utc=True),
            "kind": pd.Categorical(["a", "b"]),
            "list": [[1], [2, 3]],
            "y": np.array([0.1, np.nan], "float32"),
        },
        index=pd.Index(["p", "q"], name="key"),
    )
    frame.to_parquet(tmp_path / "in.parquet")
    add(tmp_path / "in.parquet", "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame.assign(new=[0.5, 1.5]))
    add(tmp_path / "in.parquet", "out.xlsx")
    assert [value for value, _ in cells(tmp_path / "out.xlsx")[2]] == [None, "b", "[2, 3]", None, "q", 1.5]


def test_text_becomes_parquet_or_tabs(tmp_path, add):
    (tmp_path / "in.csv").write_text("code;y\n007;1,5\n12;NA\n")
    add(tmp_path / "in.csv", "out.parquet", ",")
    expected = pd.DataFrame({"code": ["007", "12"], "y": [1.5, np.nan], "new": [0.5, 1.5]})
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), expected)
    add(tmp_path / "in.csv", "out.tsv", ",")
    assert (tmp_path / "out.tsv").read_text() == "code\ty\tnew\n007\t1,5\t0,5\n12\tNA\t1,5\n"


@pytest.mark.parametrize(
    ("out", "reader"), [("out.csv", pd.read_csv), ("out.xlsx", pd.read_excel), ("out.parquet", pd.read_parquet)]
)
def test_added_columns_hold_numbers_whole_numbers_or_text_with_blanks(tmp_path, add, out, reader):
    (tmp_path / "in.csv").write_text("x,y\n1,2\n3,4\n")
    columns = dict(a=np.array([np.nan, 0.5]), rank=pd.array([1, None], "Int64"), why=np.array(["", "far, far"]))
    written = reader(add(tmp_path / "in.csv", out, **columns).path)
    assert written.astype(object).where(written.notna(), None).to_numpy().tolist() == [
        [1, 2, None, 1, None],
        [3, 4, 0.5, None, "far, far"],
    ]


@pytest.mark.parametrize(
    ("out", "name", "message"),
    [
        ("out.json", "new", "End it in .csv"),
        ("out.xlsx.gz", "new", "compressed already"),
        ("out.csv", "x", "already has 'x'"),
        ("out.xlsx", "new", "A sheet holds"),
    ],
)
def test_what_cannot_be_written_is_refused_first(tmp_path, monkeypatch, out, name, message):
    monkeypatch.setattr(writing, "MAX_ROWS", 2)
    (tmp_path / "in.csv").write_text("x,y\n1,2\n3,4\n")
    with pytest.raises(ValueError, match=message):
        check_writable(Table(tmp_path / "in.csv", ["y"]), tmp_path / out, [name])


def test_predictions_never_land_beside_rows_that_have_moved(tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n1,2\n")
    table = Table(tmp_path / "in.csv", ["y"])
    (tmp_path / "in.csv").write_text("x,y\n0,0\n1,2\n")
    with pytest.raises(ValueError, match="changed while it was in use"):
        write_table(table, tmp_path / "out.csv", {"new": [1.0]}, ".")
