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
    parsed = read(path, "NMHC(GT)", missing=["-200"])
    expected = pd.read_csv(path, sep=";", decimal=",", usecols=range(15)).dropna().replace(-200, np.nan)
    np.testing.assert_array_equal(parsed.labels, expected.pop("NMHC(GT)"))
    moments = pd.to_datetime(expected.pop("Date") + expected.pop("Time"), format="%d/%m/%Y%H.%M.%S")
    assert (parsed.inputs["Date"] + pd.to_timedelta(parsed.inputs["Time"], "h") == moments).all()
    np.testing.assert_allclose(parsed.inputs[expected.columns], expected)
    assert (parsed.mark, parsed.warnings) == (",", [])


def test_penguins(read):
    parsed = read(shared("tables/penguins_raw.csv"), "Body Mass (g)")
    assert parsed.account["left out, constant"] == ["Region", "Stage"]
    assert parsed.account["left out, identifier"] == ["Individual ID"]
    assert parsed.account["dates"] == ["Date Egg"]
    assert list(parsed.inputs["Sex"].cat.categories) == ["FEMALE", "MALE"]


def test_skillcraft(read):
    path = shared("uci/SkillCraft1_Dataset.csv")
    parsed = read(path, "LeagueIndex")
    expected = pd.read_csv(path, na_values="?").drop(columns=["GameID", "LeagueIndex"])
    assert set(parsed.inputs) == set(expected)
    np.testing.assert_allclose(parsed.inputs[expected.columns], expected)
