import mutual
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss
from studies.mutual import cell as mutual_cell
from studies.mutual import data as mutual_data
from studies.mutual.settings import expand, terms

from probdicom.datasets import Images

QUICK = ["--epochs", "1", "--batch-size", "256", "--draws", "1", "--jobs", "1", "--device", "cpu"]


def test_a_study_writes_its_files_and_resumes(tmp_path, capsys, monkeypatch):
    arguments = [*QUICK, "--seeds", "0", "1", "--settings", "mutual", "full", "alpha=5", "--out", str(tmp_path)]
    assert mutual.main(arguments) == 0
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results)[:7] == ["setting", "seed", "peer", "accuracy", "nll", "ece", "param_distance"]
    assert len(results) == 3 * 2 * 3
    assert results.notna().all(axis=None)
    assert "full − mutual" in capsys.readouterr().out
    assert {"figure_a1.png", "figure_a2.png", "config.json"} <= {path.name for path in tmp_path.iterdir()}
    starts = pd.read_csv(tmp_path / "curves.csv").query("epoch == 0").groupby("seed").param_distance
    assert starts.nunique().tolist() == [1, 1]  # settings are paired, whether pretraining ran or was cached
    assert starts.first().nunique() == 2

    monkeypatch.setattr(mutual_cell, "load", None)
    assert mutual.main(arguments) == 0
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "results.csv"), results)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_resnet_trains_on_augmented_images(device, tmp_path, monkeypatch):
    images, labels = np.random.default_rng(0).integers(256, size=(8, 8, 8, 3), dtype=np.uint8), np.arange(8) % 4
    monkeypatch.setattr(mutual_data, "load_images", lambda _: Images(images, labels, images, labels))
    monkeypatch.setattr(mutual_data, "load", mutual_data.load.__wrapped__)
    protocol = mutual_cell.Protocol("cifar100", "resnet20", 1, 1, 8, 0.001, 0.1, 1, False, False)
    result = mutual_cell.run("full", 0, protocol, tmp_path, device, verbose=False)
    assert np.isfinite(result["scores"]["ensemble"]["nll"])


def test_sweeps_vary_what_the_supplement_varies():
    assert expand("sweep-alpha") == ["alpha=0.1", "param-ot", "alpha=2", "alpha=5", "alpha=10"]
    assert terms("alpha=5") == {"parameter_diversity": 5, "feature_diversity": 0, "parameter_distance": "ot"}
    assert terms("beta=5") == {"parameter_diversity": 0, "feature_diversity": 5, "feature_distance": "fused"}
    assert terms("temperature=5") == {"temperature": 5}


@pytest.mark.parametrize("setting", ["best", "alpha", "alpha=-1", "alpha=x", "sweep-alpha=1"])
def test_bad_settings(setting, capsys):
    with pytest.raises(SystemExit):
        mutual.parse_arguments(["--settings", setting])
    assert "argument --settings" in capsys.readouterr().err


def test_validation_rows_are_training_rows():
    tuning, final = mutual_data.load("digits", True, "cpu"), mutual_data.load("digits", False, "cpu")
    assert sorted([*tuning.y.tolist(), *tuning.y_test.tolist()]) == sorted(final.y.tolist())


def test_augmentation_gives_every_shift_and_mirror_and_nothing_else():
    image = torch.rand(2, 4, 5)
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1)])
    crops = [padded[:, i : i + 4, j : j + 5][..., ::way] for i in range(3) for j in range(3) for way in (1, -1)]
    augmented = mutual_data.crop_and_flip(image.expand(300, -1, -1, -1), padding=1)
    assert {each.tobytes() for each in augmented.numpy()} == {crop.tobytes() for crop in crops}


def test_scores():
    probabilities, labels = torch.tensor([[0.9, 0.1], [0.1, 0.9], [0.3, 0.7], [0.7, 0.3]]), torch.tensor([0, 0, 1, 0])
    ece = (abs(0.5 - 0.9) + abs(1 - 0.7)) / 2
    expected = {"accuracy": 0.75, "nll": log_loss(labels, probabilities), "ece": ece}
    assert mutual_cell.scores(probabilities, labels) == pytest.approx(expected)
