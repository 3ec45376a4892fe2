import json
import subprocess
import sys

import pandas as pd
import pytest
import uci
import uci_data
import uci_report

from probdicom.datasets import DataUnavailableError


@pytest.fixture(autouse=True)
def _offline_and_short(monkeypatch):
    def unavailable(name):
        raise DataUnavailableError(f"{name} could not be downloaded")

    monkeypatch.setattr(uci_data, "load_uci", unavailable)
    monkeypatch.setitem(uci.PROTOCOLS["quick"].settings, "max_epochs", 3)


def run(out, *arguments):
    return uci.main(["--out", str(out), "--jobs", "1", "--device", "cpu", *arguments])


def test_without_data_or_network_it_says_so_and_runs_on_diabetes(tmp_path, capsys):
    assert run(tmp_path, "--seeds", "20", "40") == 0
    assert "running on scikit-learn's diabetes data" in capsys.readouterr().out
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results.columns[:5]) == ["dataset", "method", "labels", "seed", "rmse"]
    assert set(results.dataset) == {"diabetes"}
    assert len(results) == len(results.groupby(["method", "seed"])) == 6
    assert (tmp_path / "figure_3.png").read_bytes().startswith(b"\x89PNG")
    assert "torch" in json.loads((tmp_path / "config.json").read_text())["versions"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--datasets", "protein"], "protein could not be downloaded"), (["--labels", "400"], "442")],
)
def test_a_named_data_set_is_never_replaced_and_an_impossible_budget_is_refused(tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run(tmp_path, *arguments)
    assert not (tmp_path / "results.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "message"), [(["--methods", "dicom"], "Unknown method"), (["--device", "cuda:99"], "CUDA GPUs")]
)
def test_bad_flags_are_named(tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit):
        run(tmp_path, *arguments)
    assert message in capsys.readouterr().err


def test_a_suffix_adds_diversity_to_a_bayesian_method(tmp_path):
    assert run(tmp_path, "--seeds", "1", "--methods", "bayes-b-2", "bayes-b-2-param", "bayes-b-2-full") == 0
    assert pd.read_csv(tmp_path / "results.csv").rmse.nunique() == 3


def test_a_failed_cell_costs_no_other_and_a_rerun_does_only_what_is_missing(tmp_path, monkeypatch):
    arguments, run_cell, calls = ["--methods", "supervised", "--seeds", "1", "2"], uci.run_cell, []

    def fails_once(**cell):
        calls.append(cell["seed"])
        if len(calls) == 1:
            raise MemoryError
        return run_cell(**cell)

    run(tmp_path / "whole", *arguments)
    monkeypatch.setattr(uci, "run_cell", fails_once)
    assert run(tmp_path, *arguments) == 1
    assert run(tmp_path, *arguments) == 0
    assert calls == [1, 2, 1]
    assert (tmp_path / "results.csv").read_text() == (tmp_path / "whole" / "results.csv").read_text()
    with pytest.raises(SystemExit, match="other settings"):
        run(tmp_path, *arguments, "--protocol", "paper")
    monkeypatch.setattr(uci.study, "version", lambda _: "99.0")
    with pytest.raises(SystemExit, match="other versions"):
        run(tmp_path, *arguments)


def test_the_script_runs_in_parallel_from_any_folder_and_beats_the_mean(tmp_path):
    arguments = ["--datasets", "diabetes", "--methods", "dicom-n-2", "--seeds", "20", "40", "--jobs", "2"]
    subprocess.run([sys.executable, uci.__file__, *arguments], cwd=tmp_path, check=True)
    results = pd.read_csv(tmp_path / "results" / "uci-quick" / "results.csv")
    assert results.rmse.mean() < 0.9 * uci_data.load("diabetes")[1].std()


def test_the_summary_puts_the_papers_figure_and_a_paired_ratio_beside_ours():
    results = pd.DataFrame(
        {"method": ["supervised"] * 2 + ["dicom-n-2"] * 2, "seed": [1, 2, 1, 2], "rmse": [4.0, 6.0, 2.0, 3.0]}
    ).assign(dataset="parkinsons", labels=300, log_density=0.0, coverage=0.9)
    summary = uci_report.summary(results)
    for expected in "2.500 ± 0.707 2.285 ± 0.208", "+9.4%", "0.500 ± 0.000", "interpolation":
        assert expected in summary
