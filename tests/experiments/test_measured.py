import measured
import numpy as np
import pandas as pd
import pytest
from studies.rivals import data
from studies.scoring import interval_scores


def test_the_interval_score_is_the_width_plus_twenty_times_each_miss():
    found = interval_scores(np.array([-2.0, 1, 5, 6]), np.array([[-1.0, 3], [0, 2], [1, 3], [1, 3]]))
    assert found == pytest.approx(
        {"interval_score": (24 + 2 + 42 + 62) / 4, "below": 0.25, "above": 0.5, "negative": 0.25}
    )


def test_the_study_finds_that_half_the_limit_is_a_poor_label(tmp_path, monkeypatch):
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    monkeypatch.setattr(data, "load", lambda _: (x[:, None], 20 + 2 * x + noise))
    monkeypatch.setitem(measured.METHODS, "censored", ("probdicom", "half the limit"))
    options = "--questions censored --datasets line --seeds 0 --labels 40 --effort 0.02 --jobs 1 --device cpu --out"
    assert measured.main([*options.split(), str(tmp_path)]) == 0
    errors = pd.read_csv(tmp_path / "results.csv").set_index("method").rmse
    assert errors["probdicom"] < 0.6 * errors["half the limit"]
