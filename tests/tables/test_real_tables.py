"""Public tables, unedited, against pandas told exactly how to read each."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


def shared(name):
    path = Path(os.environ.get("PROBDICOM_DATA", ""), name)
    if not path.is_file():
        pytest.skip(f"needs {name} under PROBDICOM_DATA")
    return path


def test_air_quality(read):
    path = shared("tables/AirQualityUCI.csv")
    reading = read(path, "NMHC(GT)", missing=["-200"])
    expected = pd.read_csv(path, sep=";", decimal=",", usecols=range(15)).dropna().replace(-200, np.nan)
    np.testing.assert_array_equal(reading.labels, expected.pop("NMHC(GT)"))
    moments = pd.to_datetime(expected.pop("Date") + expected.pop("Time"), format="%d/%m/%Y%H.%M.%S")
    assert (reading.inputs["Date"] + pd.to_timedelta(reading.inputs["Time"], "h") == moments).all()
    np.testing.assert_allclose(reading.inputs[expected.columns], expected)
    assert (reading.mark, reading.warnings) == (",", [])


def test_penguins(read):
    reading = read(shared("tables/penguins_raw.csv"), "Body Mass (g)")
    assert reading.account["left out, constant"] == ["Region", "Stage"]
    assert reading.account["left out, identifier"] == ["Individual ID"]
    assert reading.account["dates"] == ["Date Egg"]
    assert list(reading.inputs["Sex"].cat.categories) == ["FEMALE", "MALE"]


def test_skillcraft(read):
    path = shared("uci/SkillCraft1_Dataset.csv")
    reading = read(path, "LeagueIndex")
    expected = pd.read_csv(path, na_values="?").drop(columns=["GameID", "LeagueIndex"])
    assert set(reading.inputs) == set(expected)
    np.testing.assert_allclose(reading.inputs[expected.columns], expected)
