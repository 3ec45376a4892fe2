import pandas as pd
import unlabelled


def test_the_study_scores_every_use_of_two_instruments(tmp_path, hasty):
    options = "--datasets warped --seeds 0 --labels 20 --rows 300 --effort 0.03 --jobs 1 --device cpu --out"
    assert unlabelled.main([*options.split(), str(tmp_path)]) == 0
    result = pd.read_csv(tmp_path / "results.csv").iloc[0]
    assert result[[*unlabelled.CURVES, "general views", "error, lacking"]].between(0.3, 1.6).all()
    assert (tmp_path / "curves.png").exists()
