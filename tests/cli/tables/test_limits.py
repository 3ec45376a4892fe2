"""Small files that stand for huge tables."""

import gzip
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from probdicom import limits
from probdicom.cli.tables import delimited
from probdicom.cli.tables.table import Table


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 2_000_000)
    monkeypatch.setattr(limits, "MAX_CELLS", 5_000_000)


@pytest.mark.parametrize(
    ("size", "message"),
    [(limits.MAX_BYTES + 10**8, "4.1 GB, and the limit is 4 GB"), (10**9, "about 500,000,000 cells")],
)
def test_a_huge_file_is_refused_unread(read, tmp_path, size, message):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.write(b"x,y\n" + b"1,2\n" * 250_000)
        file.truncate(size)  # sparse, and no table past its first megabyte
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "huge.csv")


def test_compressed_text_is_refused_before_its_end(read, tmp_path, small_limits):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"x,y\n" + b"1,2\n" * 10**6, 6) + b"damage that is not reached")
    with pytest.raises(ValueError, match="unpacks to some 3 MB"):
        read(tmp_path / "t.csv.gz")


def test_compressed_text_is_judged_by_its_start(read, tmp_path, small_limits, monkeypatch):
    monkeypatch.setattr(delimited, "_TYPICAL_BYTES", 2_000_000)
    part = gzip.compress(b"".join(b"%d,2\n" % row for row in range(10_000, 60_000)), 1)  # 100,000 cells
    (tmp_path / "t.csv.gz").write_bytes(part * 10 + bytes([1]) * (90 * len(part)))
    with pytest.raises(ValueError, match=r"about (8|9|10),\d{3},\d{3} cells"):
        read(tmp_path / "t.csv.gz")


@pytest.mark.parametrize("name", ["t.xlsx", "t.zip"])
def test_an_archive_is_judged_by_what_it_declares(read, tmp_path, small_limits, name):
    with ZipFile(tmp_path / name, "w", ZIP_DEFLATED) as archive:
        archive.writestr("part", bytes(4_000_000))
    with pytest.raises(ValueError, match="unpacks to some 4 MB"):
        read(tmp_path / name)


def test_short_rows_count_as_wide_as_their_header(read, small_limits):
    with pytest.raises(ValueError, match="about 6,003,000 cells"):
        read("y" + ",x" * 2000 + "\n" + "1,2\n" * 3000)


def test_a_text_that_a_workbook_repeats_counts_each_time(read, tmp_path, small_limits):
    book = openpyxl.Workbook()
    for row in [["note", "y"], ["a" * 30_000, 0], *([None, row] for row in range(99))]:
        book.active.append(row)
    book.active.merge_cells("A2:A101")
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="unpacks to some 3 MB"):
        read(tmp_path / "t.xlsx")


def test_stray_cells_far_from_a_table_cost_nothing(tmp_path, add, monkeypatch):
    book = openpyxl.Workbook()
    for row in [["x", "y"], [1, 2], [3, 4]]:
        book.active.append(row)
    book.active["XFD2"], book.active["A100000"] = "stray", "end"
    book.save(path := tmp_path / "t.xlsx")
    assert Table(path, ["y"]).row_numbers.tolist() == [2, 3, 100_000]
    with pytest.raises(ValueError, match="a cell at XFD2, which leaves no room"):
        add(path, "out.xlsx")
    monkeypatch.setattr(limits, "MAX_CELLS", 50_000)
    with pytest.raises(ValueError, match=r"65,536 cells.* XFD2"):
        Table(path, ["y"])


REPEATED = pa.DictionaryArray.from_arrays(np.zeros(1000, "int32"), ["a" * 5000])


@pytest.mark.parametrize(
    ("note", "options"),
    [
        (REPEATED, dict(store_schema=False)),
        (REPEATED.cast(pa.large_string()), {}),
        (REPEATED.cast(pa.string()), dict(use_dictionary=False)),
        (REPEATED.cast(pa.string()), dict(use_dictionary=False, column_encoding={"note": "DELTA_BYTE_ARRAY"})),
        (REPEATED.cast(pa.string()).cast(pa.binary(5000)), {}),
        (pa.ListArray.from_arrays(range(1001), REPEATED.cast(pa.string())), {}),
        (pa.StructArray.from_arrays([REPEATED.cast(pa.string())], ["part"]), {}),
    ],
    ids=["dictionary", "large", "plain", "delta", "fixed", "list", "record"],
)
def test_parquet_is_judged_by_what_it_expands_to(read, tmp_path, small_limits, note, options):
    pq.write_table(pa.table({"note": note, "y": np.ones(1000)}), tmp_path / "t.parquet", compression="zstd", **options)
    with pytest.raises(ValueError, match=r"unpacks to some [345] MB"):
        read(tmp_path / "t.parquet")


def test_parquet_is_judged_by_its_cells(read, tmp_path, monkeypatch):
    pq.write_table(pa.table({"x": [[1, 2, 3]] * 7, "y": range(7)}), tmp_path / "t.parquet")
    monkeypatch.setattr(limits, "MAX_CELLS", 27)
    with pytest.raises(ValueError, match="about 28 cells"):
        read(tmp_path / "t.parquet")
