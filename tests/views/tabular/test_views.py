from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from probdicom.encoding.features import FeatureMap
from probdicom.views.tabular import kernel
from probdicom.views.tabular.catalogue import BUILT_IN
from probdicom.views.tabular.gaussian_process import Evidence, GaussianProcess
from probdicom.views.tabular.training_set import TrainingSet, assign_folds
from probdicom.views.tabular.trees import Trees
from probdicom.views.tabular.warping import Warp


@pytest.fixture
def data(table):
    X, y, _ = table
    features = FeatureMap.of(X)
    return TrainingSet(features(X[:62]), y[:62], np.arange(62) % 5, features(X[80:]), 0.15, 0, torch.device("cpu"))


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_view_learns_and_no_label_reaches_its_own_fold(data, table, name):
    view, held_out = BUILT_IN[name](data)
    assert np.corrcoef(view(data.unlabelled).loc, table[2][80:])[0, 1] > 0.9
    assert np.corrcoef(held_out.loc, data.y)[0, 1] > 0.85

    spoilt = BUILT_IN[name](replace(data, y=np.where(data.fold == 3, 50 - data.y, data.y))).held_out
    np.testing.assert_allclose(spoilt.loc[data.fold == 3], held_out.loc[data.fold == 3], atol=1e-6)
    assert np.abs(spoilt.loc - held_out.loc)[data.fold != 3].mean() > 1


def test_plain_trees_predict_what_scikit_learns_do(data):
    X, new = data.rows.standard, data.unlabelled
    forest = ExtraTreesRegressor(20, random_state=0).fit(X, data.y)
    boosting = GradientBoostingRegressor(n_estimators=20, init="zero").fit(X, data.y)
    np.testing.assert_allclose(
        Trees.of(forest.estimators_, ("standard",), 1 / 20, 0)(new).loc, forest.predict(new.standard)
    )
    np.testing.assert_allclose(
        Trees.of(boosting.estimators_[:, 0], ("standard",), 0.1, 3)(new).loc, 3 + boosting.predict(new.standard)
    )


def test_the_posterior_is_scikit_learns_for_the_same_kernel(data):
    theta = {name: np.zeros((1, 1)) for name in kernel.FULL_PRIOR} | {"screening": np.ones((1, 1))}
    theta |= {name: np.full((1, 1), -50.0) for name in ("rank_share", "additive_gain", "whitened_gain")}  # switched off
    theta["relevance_by_input"] = np.zeros((1, 3))
    mean, std = GaussianProcess.conditioned(theta, Warp(0, 1), data.rows, data.y)(data.unlabelled)

    root, e = np.sqrt(3), np.e
    same = (
        0.3
        + kernels.DotProduct(0) * (1 / (3 * e**2))
        + kernels.Matern(root / 0.7, nu=2.5)
        + e**-2 * kernels.Matern(root / e, nu=0.5)
        + kernels.WhiteKernel(e**-2)
    )
    with np.errstate(divide="ignore"):
        reference = GaussianProcessRegressor(same, optimizer=None).fit(data.rows.standard, data.y)
    np.testing.assert_allclose([mean, std], reference.predict(data.unlabelled.standard, return_std=True), atol=1e-3)


def test_the_evidence_and_its_gradient_are_those_of_a_gaussian_without_the_padding(data):
    rows = [torch.tensor(part[None, :12]) for part in data.rows]
    y, mask = torch.tensor(data.y[None, :12]), (torch.arange(12) < 9).double()[None]
    evidence = Evidence(kernel.FULL_PRIOR, rows, y, mask, torch.rand(1, 1, 3).double())
    for parameter in evidence.parameters():
        parameter.data.normal_(0, 0.5)

    @torch.no_grad()
    def reference():
        theta = evidence.theta()
        embedding = kernel.embed(theta, *(part[:, :9] for part in rows))
        gram = kernel.covariance(theta, embedding, embedding) + kernel.noise_variance(theta) * torch.eye(9)
        prior = sum(0.5 * np.sum((theta[name].numpy() / scale) ** 2) for name, scale in kernel.FULL_PRIOR.items())
        return prior - stats.multivariate_normal(cov=gram[0]).logpdf(data.y[:9]) - 4.5 * np.log(2 * np.pi)

    loss = evidence(0)
    loss.backward()
    assert loss.item() == pytest.approx(reference())
    for parameter in evidence.parameters():
        values = []
        for step in 1e-4, -2e-4, 1e-4:
            parameter.data[..., 0] += step
            values.append(reference())
        assert parameter.grad[..., 0].item() == pytest.approx((values[0] - values[1]) / 2e-4, abs=1e-4)


def test_a_warp_removes_skew_and_its_moments_are_the_labels():
    y = np.random.default_rng(0).lognormal(0, 0.6, 500)
    warp = Warp.of(y, bend=True)
    assert abs(stats.skew(warp(y))) < 0.2 * stats.skew(y)

    grid = np.linspace(-0.5, 8, 20001)
    density = stats.norm.pdf(warp(grid), 0.2, 0.4) * np.gradient(warp(grid), grid)
    mean = integrate.trapezoid(grid * density, grid)
    std = np.sqrt(integrate.trapezoid((grid - mean) ** 2 * density, grid))
    np.testing.assert_allclose(warp.undo(np.array([0.2]), np.array([0.4])), [[mean], [std]], rtol=2e-3)


def test_ranks_are_normal_scores_and_whitening_decorrelates():
    z = np.random.default_rng(0).normal(size=(5000, 2)) @ [[1, 0.8], [0, 0.6]]
    assert np.abs(FeatureMap.of(np.exp(z))(np.exp(z)).ranked - z).mean() < 0.03
    np.testing.assert_allclose(np.cov(FeatureMap.of(z)(z).whitened.T), np.eye(2), atol=0.06)


def test_folds_are_even_and_split_no_group():
    groups = np.repeat(np.arange(20), [1, 2, 3, 4] * 5)
    fold = assign_folds(groups, np.random.RandomState(0))
    assert np.bincount(fold).tolist() == [10] * 5
    assert all(len(set(fold[groups == group])) == 1 for group in range(20))
