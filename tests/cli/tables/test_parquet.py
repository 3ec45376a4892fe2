"""What pandas notes in a Parquet file."""

import numpy as np
import pandas as pd
import pytest

from probdicom.cli.tables.reading import read_like
from probdicom.cli.tables.table import Table
from probdicom.cli.tables.values import Conventions


@pytest.fixture
def frame():
    return pd.DataFrame({"x": [3.5, 1, 4, 1, 5, 9], "y": [2.5, 7, 1, 8, 2, 8]})


@pytest.mark.parametrize("index", [[7, 3, 9, 1, 0, 4], range(10, 22, 2)], ids=["stored", "described"])
def test_the_index_is_no_input_unless_it_is_the_time_and_is_written_back(frame, read, add, tmp_path, index):
    frame.set_index(pd.Index(index, name="k")).to_parquet(path := tmp_path / "in.parquet")
    assert read(path).account["left out, the index"] == ["k"]
    assert read(path, time="k").inputs["k"].tolist() == list(index)
    assert pd.read_csv(add(path, "out.csv").path)["k"].tolist() == list(index)
    assert pd.read_parquet(add(path, "out.parquet").path).index.tolist() == list(index)


def test_periods_are_read_as_dates_and_written_as_periods(frame, read, add, tmp_path):
    frame["month"] = pd.PeriodIndex(["2024-01", "2024-02", None] * 2, freq="M")
    frame["quarter"] = frame["month"].dt.asfreq("Q")
    frame["band"] = pd.arrays.IntervalArray.from_tuples([(0, 1), (1, 2)] * 3)
    frame.to_parquet(path := tmp_path / "in.parquet")
    parsed = read(path)
    assert parsed.inputs.loc[1, ["month", "band"]].tolist() == [pd.Timestamp("2024-02-01"), "(1, 2]"]
    assert add(path, "out.csv").path.read_text().splitlines()[2:4] == [
        '1.0,7.0,2024-02,2024Q1,"(1, 2]",1.5',
        '4.0,1.0,,,"(0, 1]",2.5',
    ]
    pd.testing.assert_frame_equal(pd.read_parquet(add(path, "out.parquet").path).drop(columns="new"), frame)

    parsed.recipe.kinds = {"month": "number"}  # as the first release learned it: months since 1970
    inputs = read_like(Table(path, ["month"]), parsed.recipe, Conventions()).inputs
    np.testing.assert_array_equal(inputs["month"], [648, 649, np.nan] * 2)


@pytest.mark.parametrize(
    ("names", "target"),
    [
        ([0, 1], "1"),
        ([0.5, 1.5], "1.5"),
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), "2024-01-02 00:00:00"),
        (pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")]), "('a', 'y')"),
    ],
)
def test_pandas_reads_the_output_when_its_names_were_not_text(frame, add, tmp_path, names, target):
    frame.set_axis(names, axis=1).to_parquet(tmp_path / "in.parquet")
    out = add(tmp_path / "in.parquet", "out.parquet", target=target)
    written = pd.read_parquet(out.path)
    assert (list(written.columns[1:]), written[target].tolist()) == ([target, "new"], frame["y"].tolist())
    assert "as text" in out.warnings[0]
