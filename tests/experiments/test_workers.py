"""Long studies, with real processes: killed, spread over cores, and spread over a cluster."""

import os
import signal
import time
from dataclasses import replace
from unittest.mock import patch

import dask
import pandas as pd
import pytest
import uci
from distributed import LocalCluster
from joblib.externals.loky.backend import context as loky
from studies import workers
from studies.uci import data as uci_data

STUDY = "--datasets diabetes --labels 35 --methods dicom-n-2 coreg --seeds 20 40 --device cpu".split()  # noqa: SIM905
BRIEF = {"max_epochs": 30, "learning_rate": 0.02}


@pytest.fixture(autouse=True)
def _quick_to_start(processes, monkeypatch):
    monkeypatch.setattr(loky, "_DEFAULT_START_METHOD", processes.get_start_method())
    with dask.config.set({"distributed.worker.multiprocessing-method": processes.get_start_method()}):
        yield


@pytest.fixture(scope="module", autouse=True)
def _brief():
    with patch.dict(uci.PROTOCOLS, quick=replace(uci.PROTOCOLS["quick"], **BRIEF)):
        yield


@pytest.fixture(scope="module")
def left_alone(tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    assert uci.main([*STUDY, "--jobs", "1", "--out", str(out)]) == 0
    assert pd.read_csv(out / "results.csv").rmse.mean() < 0.9 * uci_data.load("diabetes")[1].std()
    return (out / "results.csv").read_text()


def cluster(**options):
    return LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", **options)


def test_a_study_killed_midway_resumes_in_parallel_to_the_same_results(left_alone, tmp_path, processes):
    out, command = tmp_path / "results" / "uci-quick", [uci.__file__, *STUDY, "--jobs", "1"]
    program = f"""
import methods, os, runpy, sys
in_full = methods.Protocol
methods.Protocol = lambda **settings: in_full(**settings | {BRIEF})
os.chdir({str(tmp_path)!r})
sys.argv = {command}
runpy.run_path(sys.argv[0], run_name="__main__")
"""
    process = processes.Process(target=exec, args=(program, {}))
    process.start()
    while process.is_alive() and not any(out.glob("cells/*.json")):
        time.sleep(0.01)
    process.kill()
    process.join()
    assert 0 < len(list(out.glob("cells/*.json"))) < 4
    assert uci.main([*STUDY, "--jobs", "2", "--out", str(out)]) == 0
    assert (out / "results.csv").read_text() == left_alone


def test_a_cluster_gives_the_same_results_and_reports_a_failed_cell(left_alone, tmp_path):
    with cluster(threads_per_worker=1) as local:
        assert uci.main([*STUDY, "--scheduler", local.scheduler_address, "--out", str(tmp_path)]) == 0
        results = dict(workers.on_cluster(lambda x: {"y": 1 / x}, {0: {"x": 0}, 2: {"x": 2}}, local.scheduler_address))
    assert (tmp_path / "results.csv").read_text() == left_alone
    assert "ZeroDivisionError" in results[0]
    assert results[2] == {"y": 0.5}


def test_workers_with_several_threads_are_refused(tmp_path):
    threaded = cluster(threads_per_worker=2, processes=False, protocol="tcp://")
    with threaded as local, pytest.raises(SystemExit, match="--nthreads 1"):
        uci.main([*STUDY, "--scheduler", local.scheduler_address, "--out", str(tmp_path)])


def test_a_cell_that_kills_its_process_costs_no_other():
    def run(dies):
        if dies:
            os.kill(os.getpid(), signal.SIGTERM)
        return {"lived": True}

    results = dict(workers.on_cores(run, {"a": {"dies": False}, "b": {"dies": True}}, jobs=2))
    assert results["a"] == {"lived": True}
    assert "terminated" in results["b"]
