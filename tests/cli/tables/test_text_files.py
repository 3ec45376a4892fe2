"""Encodings, compression, quotes and long cells."""

import codecs
import re

import pandas as pd
import pytest

from probdicom.cli.tables import delimited
from probdicom.cli.tables.charset import guess_encoding
from probdicom.cli.tables.table import Table

NUMBERS = "".join(f"{row * 37 % 101 / 10},{row * 53 % 97 / 4}\r\n" for row in range(40))
NAMES = {
    "cp1252": ["Größe", "Température", "tamaño", "dust (µg/m³)", "T °C", "Preço", "Ø mm", "città", "Coût €"],
    "cp1250": ["wysokość", "Hőmérséklet"],
    "cp1251": ["Урожай"],
    "cp1253": ["Βάρος"],
    "cp1254": ["Ağırlık"],
    "cp932": ["長さと重さ"],
    "cp949": ["수확량"],
    "gb18030": ["产量"],
    "utf-16-le": ["Größe"],
}


@pytest.mark.parametrize(("encoding", "name"), [(each, name) for each, names in NAMES.items() for name in names])
def test_one_word_above_numbers_tells_the_encoding(encoding, name):
    content = f"x,{name}\r\n{NUMBERS}".encode(encoding)
    assert content.decode(guess_encoding([content])).startswith(f"x,{name}")


def test_a_character_cut_between_pieces_and_far_down_is_still_utf_8():
    content = f"x,y\n{NUMBERS}Köln,1\n".encode()
    assert guess_encoding(content[start : start + 1] for start in range(len(content))) == "utf-8"


def test_a_named_encoding_is_used_and_a_wrong_one_is_explained(tmp_path):
    (path := tmp_path / "in.csv").write_bytes(f"x,Größe\n{NUMBERS}".encode("mac-roman"))
    assert Table(path, ["Größe"], encoding="mac-roman").warnings == []
    with pytest.raises(ValueError, match="--encoding"):
        Table(path, ["Größe"])
    with pytest.raises(ValueError, match="is not in utf-8"):
        Table(path, ["x"], encoding="utf-8")


def test_new_accents_come_with_the_mark_that_excel_needs(tmp_path, add):
    (tmp_path / "in.csv").write_text("x,y\n1,2\n")
    (tmp_path / "old.csv").write_bytes("Größe,y\n1,2\n".encode("cp1252"))
    assert add(tmp_path / "in.csv", "out.tsv").path.read_bytes() == b"x\ty\tnew\r\n1\t2\t0.5\r\n"
    assert add(tmp_path / "old.csv", "out.tsv").path.read_bytes().startswith(codecs.BOM_UTF8 + "Größe".encode())
    assert add(tmp_path / "in.csv", "out.csv", new=["é"]).path.read_bytes() == "x,y,new\n1,2,é\n".encode("utf-8-sig")
    assert add(tmp_path / "old.csv", "out.csv", new=["é≤"]).path.read_text("cp1252").endswith(",é?\n")


@pytest.mark.parametrize("ending", [".gz", ".bz2", ".xz", ".zip"])
def test_compressed_text_is_read_and_written_as_pandas_does(tmp_path, add, ending):
    frame = pd.DataFrame({"Größe": [1.5, 2.5], "y": [3, 4]})
    frame.to_csv(path := tmp_path / f"in.csv{ending}", index=False)
    for out, separator in (f"out.csv{ending}", ","), (f"out.tsv{ending}", "\t"), ("out.csv", ","):
        pd.testing.assert_frame_equal(pd.read_csv(add(path, out).path, sep=separator), frame.assign(new=[0.5, 1.5]))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        Table(path, ["y"])


def test_zstandard(tmp_path, add):
    (tmp_path / "in.csv").write_text("x,y\n1,2\n")
    packed = add(tmp_path / "in.csv", "out.csv.zst").path
    assert packed.read_bytes().startswith(b"\x28\xb5\x2f\xfd")
    assert add(packed, "out.csv", more=[3]).path.read_text() == "x,y,new,more\n1,2,0.5,3\n"


@pytest.mark.parametrize(
    ("separator", "cell"), [("\t", '"Big" one'), (",", '"Big" one'), ("\t", '"Big one'), ("\t", '5" pipe')]
)
def test_quotes_that_are_part_of_a_cell_stay_there(tmp_path, add, separator, cell):
    lines = [["x", "note", "y"], *(["1", "a", "2"] for _ in range(9)), ["3", cell, "4"], ["5", '"two\nlines"', "6"]]
    (path := tmp_path / "in.txt").write_text("".join(separator.join(line) + "\n" for line in lines))
    assert Table(path, ["y"]).raw_cells(1).to_pylist()[-2:] == [cell, "two\nlines"]
    assert re.sub(rf"{separator}(new|\d+\.5)\n", "\n", add(path, "out.txt").path.read_text()) == path.read_text()


def test_a_long_cell_is_read_and_an_endless_one_refused(tmp_path, add, monkeypatch):
    (path := tmp_path / "in.csv").write_text("x,note,y\n1,a,2\n3," + "b" * 200_000 + ",4\n")
    assert len(Table(path, ["y"]).raw_cells(1)[1].as_py()) == 200_000
    with pytest.raises(ValueError, match="Row 3 of 'note' has more than the 32,767 characters"):
        add(path, "out.xlsx")
    monkeypatch.setattr(delimited, "MAX_CELL_CHARACTERS", 150_000)
    with pytest.raises(ValueError, match=r"Row 3 of in\.csv has a cell of over 150,000 characters"):
        Table(path, ["y"])
