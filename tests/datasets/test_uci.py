import gzip
import hashlib
import io
import re
import subprocess
import sys
import zipfile
from dataclasses import replace
from math import log
from pathlib import Path

import numpy as np
import pytest

from probdicom.datasets import UCI_TASKS, DataUnavailableError, load_uci
from probdicom.datasets._recipes import ELECTRIC_INPUTS, PARKINSONS_INPUTS, SKILLCRAFT_INPUTS
from probdicom.datasets._uci import TASKS


def lines(*rows, sep=","):
    return "".join(sep.join(map(str, row)) + "\n" for row in rows)


SLICES, REST = range(384), range(100, 115)
# Task: the file, and the X and y that its recipe must give.
SAMPLES = {
    "skillcraft": (
        lines(
            ["GameID", "LeagueIndex", *SKILLCRAFT_INPUTS],
            [1, 5, 27, 10, 4999, *REST],
            [2, 4, 23, 10, 5000, *REST],
            [3, 8, '"?"', 10, 30, *REST],
            [4, 1, 19, 12, 20, *REST],
        ),
        [[27, 10, 4999, *REST], [19, 12, 20, *REST]],
        [log(5), 0],
    ),
    "parkinsons": (
        lines(
            ["subject#", *PARKINSONS_INPUTS[:4], "total_UPDRS", *PARKINSONS_INPUTS[4:]],
            [1, 72, 0, 5, 28.5, 34.5, *REST, "3e-005"],
            [2, 58, 1, 6, 11, 17, *REST, 0.25],
        ),
        [[72, 0, 5, 28.5, *REST, 3e-5], [58, 1, 6, 11, *REST, 0.25]],
        [34.5, 17],
    ),
    "elevators": ("1,2,3\n4,5,-6\n", [[1, 2], [4, 5]], [3, -6]),
    "protein": ("1,2,3\n4,5,-6\n", [[1, 2], [4, 5]], [3, -6]),
    "blog": ("1,2,0\n4,5,9\n", [[1, 2], [4, 5]], [0, log(10)]),
    "ctslice": (
        lines(["patientId", *(f"value{i}" for i in SLICES), "reference"], [7, *SLICES, 21.5]),
        [SLICES],
        [21.5],
    ),
    "buzz": ("1,2,3\n4,5,-6\n", [[1, 2], [4, 5]], [3, -6]),
    "electric": (
        lines(
            ["Date", "Time", "Global_active_power", *ELECTRIC_INPUTS],
            ["1/1/2007", "00:00:00", 2.5, 0.1, "240.000", 9, 1, 2, 17],
            ["1/1/2007", "00:01:00", *"??????", ""],
            ["1/1/2007", "00:02:00", 0.5, 0.2, 235, 3, 0, 1, 0],
            sep=";",
        ),
        [[0.1, 240, 9, 1, 2, 17], [0.2, 235, 3, 0, 1, 0]],
        [log(2.5), log(0.5)],
    ),
}


def zipped(member, text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("notes.txt", "not the table")
        archive.writestr(member, text)
    return buffer.getvalue()


@pytest.fixture
def shrink(monkeypatch):
    """Make a task expect its sample; return its source and the archive that would be downloaded."""

    def apply(name, body=None):
        task, (text, X, _) = TASKS[name], SAMPLES[name]
        source = task.source
        is_zip = source.archive.endswith(".zip")
        archive = zipped(source.extracted, text) if is_zip else gzip.compress(text.encode())
        if source.sha256:
            source = replace(source, sha256=hashlib.sha256(body or archive).hexdigest())
        monkeypatch.setitem(TASKS, name, replace(task, source=source, shape=np.shape(X)))
        return source, archive

    return apply


def assert_loads_sample(name):
    for actual, expected in zip(load_uci(name), SAMPLES[name][1:], strict=True):
        np.testing.assert_allclose(actual, expected)
        assert (actual.dtype, actual.shape) == (np.float64, np.shape(expected))
        assert actual.flags.c_contiguous
        assert actual.flags.writeable


def test_an_unknown_name_lists_the_tasks_in_the_papers_order():
    names = "skillcraft, parkinsons, elevators, protein, blog, ctslice, buzz, electric"
    with pytest.raises(ValueError, match=f"'iris'.*{names}"):
        load_uci("iris")


@pytest.mark.parametrize("name", UCI_TASKS)
def test_recipe_on_a_download_and_from_the_cache(name, shrink, server):
    _, server.body = shrink(name)
    assert_loads_sample(name)
    assert_loads_sample(name)
    assert server.requests == 1


@pytest.mark.parametrize("extract", [False, True])
@pytest.mark.parametrize("name", UCI_TASKS)
def test_following_the_error_message_works(name, extract, shrink):
    _, archive = shrink(name)
    with pytest.raises(DataUnavailableError) as failure:
        load_uci(name)
    advice = re.search(r"save it as (.+), or extracted as (.+),\nin (.+)", str(failure.value))
    for folder in advice[3].split(" or "):
        path = Path(folder, advice[2] if extract else advice[1])
        path.write_bytes(SAMPLES[name][0].encode() if extract else archive)
        assert_loads_sample(name)
        path.unlink()


def test_a_table_in_a_subfolder_of_the_archive(shrink, server):
    server.body = zipped("folder/parkinsons_updrs.data", SAMPLES["parkinsons"][0])
    shrink("parkinsons", server.body)
    assert_loads_sample("parkinsons")


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        pytest.param("buzz", gzip.compress(b"1,2,3\n"), r"\(1, 2\), expected \(2, 2\)", id="short"),
        pytest.param("buzz", gzip.compress(b"1,2,3\n4,5,6\n")[:-12], "ended before", id="cut gzip"),
        pytest.param("buzz", b"<html>Sign in</html>", "Not a gzipped file", id="web page"),
        pytest.param("parkinsons", zipped("a", "1")[:-30], "not a zip file", id="cut zip"),
        pytest.param("parkinsons", zipped("a", "1"), "contain parkinsons_updrs.data", id="other zip"),
    ],
)
def test_a_bad_archive_that_no_checksum_catches(name, body, cause, shrink, server, cache):
    source, _ = shrink(name, body)
    server.body = body
    with pytest.raises(DataUnavailableError, match=cause):
        load_uci(name)
    assert not list(cache.iterdir())

    (cache / source.archive).write_bytes(body)
    with pytest.raises(ValueError, match=cause):
        load_uci(name)
    assert (cache / source.archive).read_bytes() == body


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("parkinsons", "total_UPDRS", "total", "lacks a column.*total_UPDRS"),
        ("parkinsons", ",0.25", "", "missing or out of range"),
        ("parkinsons", "72", "old", "'old'"),
        ("skillcraft", "4,1,19", "4,0,19", "missing or out of range"),
        ("electric", "240.000", "240,000", "'240,000'"),
        ("buzz", "\n", ",7\n", r"\(2, 3\), expected \(2, 2\)"),
    ],
)
def test_a_damaged_table_is_rejected(name, old, new, cause, shrink, data):
    source, _ = shrink(name)
    (data / source.extracted).write_bytes(SAMPLES[name][0].replace(old, new).encode())
    with pytest.raises(ValueError, match=f"{source.extracted}.*{cause}"):
        load_uci(name)


@pytest.mark.parametrize("name", ["skillcraft", "parkinsons", "ctslice", "electric"])
def test_named_columns_may_come_in_any_order(name, shrink, data):
    source, _ = shrink(name)
    sep = ";" if name == "electric" else ","
    rows = [line.split(sep)[::-1] for line in SAMPLES[name][0].splitlines()]
    (data / source.extracted).write_text(lines(*rows, sep=sep))
    assert_loads_sample(name)


def test_trailing_commas_do_not_shift_the_columns(shrink, data):
    source, _ = shrink("parkinsons")
    header, *rows = SAMPLES["parkinsons"][0].splitlines()
    (data / source.extracted).write_text("\n".join([header, *(f"{row}," for row in rows)]))
    assert_loads_sample("parkinsons")


def test_the_subpackage_does_not_import_torch():
    # A bare stand-in for the parent package, whose own imports are not under test.
    code = (
        "import importlib.util as util, sys;"
        "sys.modules['probdicom'] = util.module_from_spec(util.find_spec('probdicom'));"
        "import probdicom.datasets; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
