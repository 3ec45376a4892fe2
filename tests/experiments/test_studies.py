import numpy as np
import pandas as pd
import pytest
import toy
from scipy.stats import ttest_1samp, ttest_ind
from studies.paired import Difference
from studies.uci import paper_tables as uci_studies
from studies.uci import report as uci_report


def test_verdicts_on_one_task_are_t_tests():
    for differences in np.random.default_rng(0).normal(np.linspace(-3, 3, 40)[:, None], size=(40, 3)):
        clear = "holds" if differences.mean() > 0 else "does not hold"
        expected = clear if ttest_1samp(differences, 0).pvalue < 0.05 else "within noise"
        assert Difference.of(pd.Series(differences)).verdict() == expected
    assert Difference.of(pd.Series([1.0])).verdict() == "needs two seeds"


def test_the_interval_over_two_tasks_is_welchs():
    a, b = np.random.default_rng(0).normal([[1], [4]], [[1], [3]], size=(2, 5))
    low, high = ttest_ind(a / 2, -b[:4] / 2, equal_var=False).confidence_interval()
    difference = Difference.of(pd.DataFrame({"a": a, "b": [*b[:4], np.nan]}))
    assert (difference.mean - difference.margin, difference.mean + difference.margin) == pytest.approx((low, high))


def test_the_papers_own_figures_give_the_averages_that_it_prints():
    printed = uci_report.PAPER.reset_index().query("labels == 300").assign(seed=0)
    for baseline, new, average in ("dicom-n-2", "ablation-2", -14.49), ("dicom-n-4", "dicom-n-8", 3.479):
        assert Difference.of(uci_studies.reduction(printed, baseline, new)).mean == pytest.approx(average, abs=0.15)


def test_claims_get_their_verdicts_beside_the_papers_figures_and_failed_methods_leave_gaps():
    rmse = {"dicom-n-2": [2, 3, 4], "ablation-2": [2.31, 3.3, 4.29], "ablation-3": [1.41, 2.4, 3.39]}
    rmse["ablation-1"] = [2.5, 2.5, 4]
    results = pd.DataFrame(rmse).rename_axis("seed").melt(var_name="method", value_name="rmse", ignore_index=False)
    results = results.reset_index().assign(dataset="parkinsons", labels=300, kappa_div=1, kappa_csc=0.1, seconds=1)
    report = uci_studies.report(list(uci_studies.STUDIES), results)
    assert "| diversity helps | dicom-n-2 → ablation-2 | -10.0 ± 0.2 | -4.6† | holds |" in report
    assert "| +20.0 ± 0.2 | -12.2† | does not hold |" in report
    assert "| -6.7 | within noise |" in report
    assert "| M = 2 | +1.0 (-0.2) |" in report
    assert "| vat |  |" in report
    assert "interpolation" in report


def test_in_the_toy_consistency_draws_the_views_together(tmp_path):
    assert toy.main(["--seeds", "20", "--device", "cpu", "--out", str(tmp_path)]) == 0
    results = pd.read_csv(tmp_path / "results.csv")
    disagreement = (results.view_mse - results.mse).tolist()
    assert disagreement[0] > 2 * disagreement[1] > 4 * disagreement[2] > 0
    assert results.mse.between(toy.NOISE**2, 0.4).all()
    assert (tmp_path / "figure_6.png").exists()


def test_figure_3_lists_a_baseline_once_whether_or_not_it_was_run():
    results = pd.DataFrame({"dataset": "blog", "labels": 300, "method": ["vat", "dicom-n-2"], "rmse": 1.0})
    (axes,) = uci_report.figure_3(results).axes
    assert sorted(label.get_text() for label in axes.get_yticklabels()) == sorted(
        ["dicom-n-2", *uci_report.PAPER_BASELINES]
    )
