from dataclasses import replace

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

from probdicom.datasets import load_uci, split
from probdicom.datasets._uci import TASKS


def neighbours_rmse(X, y, seed):
    X_train, y_train, X_test, y_test = split(StandardScaler().fit_transform(X), y, labels=300, seed=seed)
    models = [KNeighborsRegressor(3, p=p).fit(X_train[:300], y_train[:300]) for p in (2, 5)]
    prediction = np.mean([model.predict(X_test) for model in models], axis=0)
    return np.sqrt(np.mean((prediction - y_test) ** 2))


@pytest.mark.parametrize(
    ("name", "file", "shape"),
    [
        ("skillcraft", "SkillCraft1_Dataset.csv", (3_325, 18)),
        ("parkinsons", "parkinsons_updrs.data", (5_875, 20)),
        ("elevators", "elevators.csv.gz", (16_599, 18)),
        ("protein", "protein.csv.gz", (45_730, 9)),
        ("blog", "BlogFeedback.zip", (52_397, 280)),
    ],
)
def test_shapes(name, file, shape, real_file):
    real_file(f"uci/{file}")
    X, y = load_uci(name)
    assert (X.shape, y.shape) == (shape, shape[:1])


def test_skillcraft_gives_the_reference_nearest_neighbour_error(real_file):
    real_file("uci/SkillCraft1_Dataset.csv")
    X, y = load_uci("skillcraft")
    rmse = np.mean([neighbours_rmse(X, y, seed) for seed in range(20, 201, 20)])
    assert rmse == pytest.approx(0.352, abs=0.002)


def test_ctslice_sample(real_file):
    path = real_file("formats/slice_localization_data.csv")
    X, y = replace(TASKS["ctslice"], shape=(40, 384)).read(path)
    raw = np.loadtxt(path, delimiter=",", skiprows=1)
    np.testing.assert_allclose(np.column_stack([X, y]), raw[:, 1:])


def test_electric_sample(real_file):
    path = real_file("formats/household_power_consumption.txt")
    X, y = replace(TASKS["electric"], shape=(200, 6)).read(path)
    raw = np.loadtxt(path, delimiter=";", skiprows=1, usecols=range(2, 9))
    np.testing.assert_allclose(np.column_stack([np.exp(y), X]), raw)
