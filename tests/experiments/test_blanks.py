import blanks
import numpy as np
import pandas as pd


def test_the_study_draws_labels_below_the_useful_input_and_finds_the_rest_marked(tmp_path, monkeypatch):
    X = np.random.default_rng(0).uniform(size=(400, 2))
    monkeypatch.setattr(blanks, "load", lambda _: (X, np.exp(4 * X[:, 1])))
    options = "--datasets protein --samplings lower --seeds 0 --labels 40 --effort 0.05 --jobs 1 --device cpu --out"
    assert blanks.main([*options.split(), str(tmp_path)]) == 0
    result = pd.read_csv(tmp_path / "results.csv").iloc[0]
    assert 0.3 < result.marked < 0.45
    assert result.covers > result.plain_covers
