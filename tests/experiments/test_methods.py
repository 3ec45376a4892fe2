"""Each baseline on a problem where its mechanism must matter, against itself with that mechanism off."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from methods import Protocol, Task, ablation_4, coreg, label_propagation, mean_teacher, ssdkl, vae, vat
from methods._neural import fit_runs
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.neighbors import KNeighborsRegressor

from probdicom.training.batches import Batch

PROTOCOL = Protocol(kappas=(0.1,), max_epochs=400, patience=400, learning_rate=0.01, batch_size=64)


def task_of(x, y, labelled, **protocol):
    """The validation rows are many, so that their error stands for a test's."""
    x, y = torch.as_tensor(x, dtype=torch.float32), torch.as_tensor(y, dtype=torch.float32)[:, None]
    rows = Batch(x[labelled], y[labelled], x[:-200])
    return Task(rows, Batch(x[-200:], y[-200:], x[:0]), 0, replace(PROTOCOL, **protocol))


def moons(**protocol):
    """One label on each moon, placed so that the nearest label misleads a quarter of the rows."""
    x, moon = make_moons(800, noise=0.05, random_state=0)
    labelled = cdist([(0, 1), (1, -0.5)], x[:600]).argmin(1)
    return task_of(2 * (x - x.mean(0)), 2 * moon - 1, labelled, **protocol)


def clusters(learning_rate=0.02, **protocol):
    """One input of ten parts two clusters. Eight labels cannot tell that the other nine mean nothing."""
    random, side = np.random.default_rng(0), np.resize([-1, 1], 800)
    x = random.normal(0, 0.6, (800, 10))
    x[:, 0] = side + random.normal(0, 0.2, 800)
    return task_of(x, side, np.arange(8), learning_rate=learning_rate, **protocol)


def test_label_propagation_follows_the_moons():
    task = moons()
    with_rows, without = (label_propagation.trained(task, rows, bandwidth=1) for rows in (600, 0))
    assert task.validation_loss(with_rows(task.validation.x)) < 0.01
    assert task.validation_loss(without(task.validation.x)) > 0.3


def test_propagation_reaches_the_fixed_point_of_the_iteration():
    weights = np.random.default_rng(0).random((9, 9))
    weights, labels = np.triu(weights, 1) + np.triu(weights, 1).T, np.zeros(9)
    for _ in range(500):
        labels = weights @ labels / weights.sum(1)
        labels[:2] = 1, -3
    found = label_propagation.propagate(label_propagation.sparse.csr_matrix(weights), labels[:2])
    assert found == pytest.approx(labels, abs=1e-4)


def test_adversarial_smoothing_flattens_each_cluster():
    fit = fit_runs(lambda: vat.Adversarial(10, radius=(0, 0.5)), clusters(max_epochs=200))
    without, smoothed = fit.search["validation_loss"]
    assert smoothed < 0.5 * without


def test_the_teacher_averages_the_student_and_gets_no_gradient():
    objective, task = mean_teacher.MeanTeacher(2), moons()
    seen = []
    for _ in range(3):
        seen.append(next(objective.student.parameters()).detach().clone())
        objective(task.rows).sum().backward()
        objective.optimizer(0.1).step()
    torch.testing.assert_close(next(objective.teacher.parameters()), torch.stack(seen).mean(0))
    assert all(weight.grad is None for weight in objective.teacher.parameters())


def test_consistency_with_the_teacher_flattens_each_cluster(monkeypatch):
    monkeypatch.setattr(mean_teacher, "DECAY", 0.8)  # the teacher must keep up in a run this short
    fit = fit_runs(lambda: mean_teacher.MeanTeacher(10, weight=(0, 1), noise=(0.2,)), clusters(max_epochs=400))
    without, consistent = fit.search["validation_loss"]
    assert consistent < 0.7 * without


def test_the_autoencoder_finds_the_factor_that_few_labels_cannot(monkeypatch):
    monkeypatch.setattr(vae, "MAX_CODE", 4)
    random = np.random.default_rng(0)
    factor = np.r_[np.linspace(-1.5, 1.5, 8), random.normal(size=1200)]
    x = 0.2 * factor[:, None] * random.choice([-1, 1], 100) + random.normal(0, 0.6, (len(factor), 100))
    task = task_of(x, factor, np.arange(8), max_epochs=100)
    unaided = fit_runs(lambda: vat.Adversarial(100, radius=(0,)), task).search["validation_loss"][0]
    assert min(vae.fit(task).search["validation_loss"]) < 0.7 * unaided


def test_the_deep_kernel_is_scikit_learns_process_on_its_features():
    x, y, unlabelled = 5 * torch.randn(12, 3), torch.randn(12, 1), 5 * torch.randn(7, 3)
    objective = ssdkl.DeepKernel(x, y, alpha=(2.0,)).requires_grad_(False)
    objective.log_variances.copy_(torch.tensor([[1.7, 0.3]]).log())
    features, others = (objective.network(rows)[0].double() for rows in (x, unlabelled))
    process = GaussianProcessRegressor(ConstantKernel(1.7) * RBF(1.0), alpha=0.3 + ssdkl.MIN_NOISE, optimizer=None)
    mean, std = process.fit(features, y[:, 0]).predict(others, return_std=True)
    expected = -process.log_marginal_likelihood() / 12 + 2 * np.mean(std**2)
    assert objective(Batch(x, y, unlabelled)).item() == pytest.approx(expected, rel=1e-4)
    assert objective.predict(unlabelled)[0].numpy() == pytest.approx(mean, abs=1e-4)


def test_minimising_the_variance_draws_each_cluster_to_its_labels():
    task = clusters(max_epochs=100, learning_rate=3e-3)
    fit = fit_runs(lambda: ssdkl.DeepKernel(task.rows.x, task.rows.y, alpha=(0, 1)), task)
    without, minimised = fit.search["validation_loss"]
    assert minimised < 0.5 * without


@pytest.mark.parametrize(("k", "order"), [(2, 2), (3, 5)])
def test_coreg_picks_the_row_that_refitting_would(k, order):
    x = np.random.default_rng(k).normal(size=(50, 3))
    y, pool = np.sin(x[:20]).sum(1), list(range(20, 50))
    before, gains = KNeighborsRegressor(k, p=order).fit(x[:20], y), []
    for row in pool:
        near = before.kneighbors(x[[row]], return_distance=False)[0]
        after = KNeighborsRegressor(k, p=order).fit(x[[*range(20), row]], [*y, *before.predict(x[[row]])])
        gains.append(np.sum((y[near] - before.predict(x[near])) ** 2 - (y[near] - after.predict(x[near])) ** 2))
    row, label = coreg.most_helpful(cdist(x, x, "minkowski", p=order), np.r_[y, np.full(30, np.nan)], pool, k)
    assert row == pool[np.argmax(gains)]
    assert label == pytest.approx(before.predict(x[[row]])[0])


def test_co_training_improves_on_the_labelled_neighbours_alone(monkeypatch):
    monkeypatch.setattr(coreg, "NEIGHBOURS", (3,))
    ratios = []
    for seed in range(5):
        x = np.random.default_rng(seed).uniform(-1, 1, (600, 2))
        task = task_of(x, x.sum(1), np.arange(40))  # a slope, which neighbours' steps fit better with more rows
        alone = task._replace(rows=task.rows._replace(unlabelled=task.rows.unlabelled[:0]))
        task = task._replace(rows=task.rows._replace(unlabelled=task.rows.unlabelled[40:]))
        ratios.append(coreg.fit(task).search["validation_loss"][0] / coreg.fit(alone).search["validation_loss"][0])
    assert np.mean(ratios) < 0.9


def test_ablation_4_rewards_disagreement_and_survives_running_away():
    objective, task = ablation_4.DiverseEverywhere(2, kappas=(0.5,)).eval(), moons(max_epochs=100, kappas=(1.0,))
    x, y, unlabelled = task.rows
    gaps = [objective.dicom.views(rows).diff().square().mean() for rows in (unlabelled[:5], unlabelled[5:9])]
    change = objective(Batch(x, y, unlabelled[:5])) - objective(Batch(x, y, unlabelled[5:9]))
    assert change.item() == pytest.approx(-0.5 * (gaps[0] - gaps[1]).item(), abs=1e-5)
    assert ablation_4.fit(task).predict(task.validation.x).abs().max() < 5
