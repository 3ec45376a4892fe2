from dataclasses import replace
from threading import Barrier, get_ident

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from scipy.linalg import null_space
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

from probdicom.columns.features import FeatureMap, without_far_cells
from probdicom.storage.warp import Warp
from probdicom.views.protocol import Inputs
from probdicom.views.tabular import gaussian_process, kernel, linear, selection, threads
from probdicom.views.tabular.adam import Adam
from probdicom.views.tabular.boosting import fit_boosting
from probdicom.views.tabular.catalogue import BUILT_IN
from probdicom.views.tabular.gaussian_process import GaussianProcess, Standardiser
from probdicom.views.tabular.kernel_tuning import Evidence, Sample, _factor
from probdicom.views.tabular.random_effects import fit_effects
from probdicom.views.tabular.training_set import TrainingSet, assign_folds
from probdicom.views.tabular.trees import Trees

VIEWS = {view.name: view for view in BUILT_IN}


def features(X, levels=None):
    return FeatureMap.fit(X).transform(X, levels)


def training_set(X, y, labels, effort, levels=None, first_blank=None):
    rows = features(X, levels)
    return TrainingSet(
        rows=rows.take(slice(labels)),
        missing=np.isnan(X[:labels]),
        y=y[:labels],
        weight=np.ones(labels),
        fold=np.arange(labels) % 5,
        unlabelled=rows.take(slice(first_blank or labels, None)),
        effort=effort,
        seed=0,
        device=torch.device("cpu"),
    )


def read(fitted, rows):
    """A fitted view's reading of some features that lack nothing."""
    return fitted.predictor(Inputs(rows, np.zeros(rows.standard.shape, bool)))


@pytest.fixture
def data(table):
    return training_set(*table[:2], 62, 0.15, first_blank=80)


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_learns_and_no_label_reaches_its_own_fold(name):
    """On a wide table with many levels, where labels also choose the inputs and the levels' effects."""
    random = np.random.default_rng(0)
    X, level = random.normal(size=(300, 30)), random.integers(20, size=300)
    truth = 2 * X[:, 17] + np.linspace(-3, 3, 20)[level]  # either part alone has a correlation of 0.74 at most
    with pytest.MonkeyPatch.context() as patch:
        for setting, value in {"WIDE": 10, "_INPUTS": 3, "_COMPONENTS": 1}.items():
            patch.setattr(selection, setting, value)
        data = training_set(X, truth + random.normal(0, 0.2, 300), 122, 0.25, level[:, None])
        view = VIEWS[name].fit(data)
        spoilt = VIEWS[name].fit(replace(data, y=np.where(data.fold == 3, 50 * X[:122, 4], data.y))).held_out
    assert np.corrcoef(read(view, data.unlabelled).loc, truth[122:])[0, 1] > 0.9
    assert np.corrcoef(view.held_out.loc, data.y)[0, 1] > 0.85
    np.testing.assert_allclose(spoilt.loc[data.fold == 3], view.held_out.loc[data.fold == 3], atol=1e-6)
    assert np.abs(spoilt.loc - view.held_out.loc)[data.fold != 3].mean() > 1


def test_a_process_doubts_held_out_rows_as_much_as_new_ones_in_every_fold():
    """Or the prior would learn of a doubt that no new row has. Few labels of many inputs differ most by fold."""
    X = np.random.default_rng(0).normal(size=(90, 40))
    data = training_set(X, X.sum(1) / 6, 25, 0.5)
    view = VIEWS["screened Gaussian process"].fit(data)
    by_fold = np.median(view.held_out.scale.reshape(5, 5), 0)
    np.testing.assert_allclose(by_fold, np.median(read(view, data.unlabelled).scale), rtol=0.2)


def test_plain_trees_predict_what_scikit_learns_do(data):
    forest = ExtraTreesRegressor(20, random_state=0).fit(data.rows.standard, data.y)
    trees = Trees.of([tree.tree_ for tree in forest], ("standard",), 1 / 20, 3)
    np.testing.assert_allclose(trees(data.unlabelled).loc, 3 + forest.predict(data.unlabelled.standard))


def test_boosting_is_scikit_learns_trees_on_hubers_gradient_where_it_draws_nothing(table):
    """Fewer than 20 labels are not sampled, 10 trees see every input, and each value has a bin of its own."""
    data = training_set(*table[:2], 19, 10 / 200)
    X, residual = data.rows.standard, data.y - data.y.mean()
    for _ in range(10):
        limit = 1.5 * np.abs(residual).mean()
        tree = DecisionTreeRegressor(max_depth=4, min_samples_leaf=3).fit(X, residual.clip(-limit, limit))
        residual = residual - 0.5 * tree.predict(X)
    expected = data.y - residual + residual.mean()
    np.testing.assert_allclose(read(fit_boosting(data), data.rows).loc, expected, atol=1e-5)


@pytest.mark.parametrize("inputs", [4, 30])
def test_ridge_has_the_weights_and_the_evidence_of_a_gaussian_prior(inputs, monkeypatch):
    X = np.random.default_rng(0).normal(size=(12, inputs + 1))
    X, y = (X - X.mean(0))[:, 1:], (X - X.mean(0))[:, :2].sum(1)
    found, expected = [], []
    for share in 0.01, 1.0:
        monkeypatch.setattr(linear, "_PENALTIES", np.array([[share]]))
        evidence, weights = linear.ridge(X, y)
        np.testing.assert_allclose(weights, Ridge(share * np.sum(X**2)).fit(X, y).coef_)
        contrasts, noises = null_space(np.ones((1, 12))).T, np.geomspace(1e-4, 1e3, 200)
        covariance = contrasts @ (X @ X.T / (share * np.sum(X**2)) + np.eye(12)) @ contrasts.T
        expected.append(np.log(sum(stats.multivariate_normal.pdf(contrasts @ y, cov=v * covariance) for v in noises)))
        found.append(evidence)
    assert np.diff(found) == pytest.approx(np.diff(expected), abs=1e-4)


@pytest.mark.parametrize("shape", ["a few of many inputs", "a faint band", "long tails"])
def test_the_linear_view_finds_the_prior_that_suits_the_table(shape):
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 150))
    truth = X[:, :3].sum(1)
    if shape == "a faint band":
        bands = np.cos(np.outer(np.arange(150), np.linspace(0, np.pi, 150))) * 0.1 ** np.arange(150)[:, None]
        X = X @ bands
    if shape == "long tails":
        X = X[:, :3] ** 5
        truth = X.sum(1) / 30
    data = training_set(X, truth + random.normal(0, 0.1, 400), 50 if X.shape[1] > 3 else 200, 0.05)
    assert np.std(read(linear.fit_linear(data), data.unlabelled).loc - truth[len(data.y) :]) < 0.1


def test_a_level_is_shrunk_as_its_variances_call_for():
    random = np.random.default_rng(0)
    level = np.repeat(np.arange(1000), [1, 9] * 500)
    x, effect = random.normal(size=(5000, 1)), random.normal(size=5000)
    y = effect[level] + random.normal(size=5000)
    (found,) = fit_effects(features(x, level[:, None]), y + 3 * x[:, 0], np.ones(len(y)), np.array([1001]))
    means = np.bincount(level, y) / np.bincount(level)
    slopes = [np.polyfit(means[start::2], found[start:1000:2], 1)[0] for start in (0, 1)]
    assert slopes == pytest.approx([1 / 2, 9 / 10], abs=0.05)  # n / (n + noise variance / effect variance)
    assert found[1000] == found[-1] == 0


def test_adam_takes_pytorchs_steps():
    ours, theirs = (torch.arange(4.0, requires_grad=True) for _ in range(2))
    adam = Adam([{"params": [ours], "lr": 0.1, "weight_decay": 0.3}], (0.6, 0.9), [1, 0.5, 0.2])
    reference = torch.optim.AdamW([theirs], betas=(0.6, 0.9), weight_decay=0.3)
    for reference.param_groups[0]["lr"] in 0.1, 0.05, 0.02:
        for weight, optimizer in (ours, adam), (theirs, reference):
            optimizer.zero_grad()
            weight.sin().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_jobs_run_at_once_and_answer_in_order():
    both = Barrier(2, timeout=60)

    def meet():
        both.wait()
        return get_ident()

    first, second, third = threads.side_by_side([meet, meet, lambda: 3], 2)
    assert first == get_ident() != second
    assert third == 3
    with pytest.raises(ZeroDivisionError):
        list(threads.side_by_side([int, lambda: 1 / 0], 2))


def test_the_posterior_is_scikit_learns_for_the_same_kernel_on_repeated_rows(data):
    theta = {name: np.zeros((1, 1)) for name in kernel.FULL_PRIOR} | {"screening": np.ones((1, 1))}
    theta |= {name: np.full((1, 1), -50.0) for name in ("rank_share", "additive_gain", "whitened_gain")}  # switched off
    theta["relevance_by_input"] = np.zeros((1, 3))
    weight = 1 + np.arange(62) % 3
    mean, std = GaussianProcess.conditioned(theta, Standardiser(0, 1), data.rows, data.y, weight)(data.unlabelled)

    root, e = np.sqrt(3), np.e
    same = (
        0.3
        + kernels.DotProduct(0) * (1 / (3 * e**2))
        + kernels.Matern(root / 0.7, nu=2.5)
        + e**-2 * kernels.Matern(root / e, nu=0.5)
        + kernels.WhiteKernel(e**-2)
    )
    with np.errstate(divide="ignore"):
        reference = GaussianProcessRegressor(same, optimizer=None).fit(
            data.rows.standard.repeat(weight, 0), data.y.repeat(weight)
        )
    np.testing.assert_allclose([mean, std], reference.predict(data.unlabelled.standard, return_std=True), atol=1e-3)


@pytest.mark.parametrize("scales", [kernel.FULL_PRIOR, kernel.FULL_PRIOR | kernel.FLEXIBLE_PRIOR])
def test_the_evidence_and_its_gradient_are_those_of_a_gaussian_without_the_padding(data, scales):
    rows = data.rows.take(np.arange(12)[None])._replace(levels=np.arange(24).reshape(1, 12, 2) % [3, 5])
    real, weight = torch.arange(12)[None] < 9, torch.linspace(0.5, 2, 12).double()[None]
    sample = Sample(kernel.Inputs.of(rows, torch.float64, "cpu"), torch.tensor(data.y[:12]) * real, weight, 1e8 * ~real)
    evidence = Evidence(scales, torch.rand(1, 1, 3).double(), categories=2)
    evidence.free.data.normal_(0, 0.5)

    @torch.no_grad()
    def reference():
        theta = evidence.theta()
        embedding = kernel.embed(theta, sample.rows)
        gram = kernel.covariance(theta, embedding, embedding)[0]
        np.testing.assert_allclose(kernel.variance(theta, embedding)[0, :, 0], gram.diagonal(), atol=1e-3)
        gram = gram[:9, :9] + kernel.noise_variance(theta)[0] * torch.eye(9) / weight[0, :9]
        prior = sum(0.5 * np.sum((theta[name].numpy() / scale) ** 2) for name, scale in scales.items())
        return prior - stats.multivariate_normal(cov=gram).logpdf(data.y[:9]) - 4.5 * np.log(2 * np.pi)

    loss = evidence(sample)
    loss.backward()
    assert loss.item() - 1.5 * np.log(1e8) == pytest.approx(reference())
    for index, gradient in enumerate(evidence.free.grad.flatten()):
        values = []
        for step in 1e-4, -2e-4, 1e-4:
            evidence.free.data[..., index] += step
            values.append(reference())
        assert gradient.item() == pytest.approx((values[0] - values[1]) / 2e-4, abs=1e-4)


def test_many_labels_get_a_kernel_that_learns_oblique_ridges_and_steps(monkeypatch):
    X = np.random.default_rng(0).uniform(-1, 1, (900, 4))
    y = np.sin(5 * (X[:, 0] + X[:, 1] - X[:, 2])) + 2 * (X[:, 3] > 0.3) * (X[:, 0] > 0)
    data = training_set(X, y, 250, 1)
    errors = []
    for limit in 250, 249:
        monkeypatch.setattr(gaussian_process, "MAX_TUNING_ROWS", limit)
        fitted = VIEWS["Gaussian process"].fit(data)
        errors.append(np.std(read(fitted, data.unlabelled).loc - y[250:]))
    assert errors[1] < 0.9 * errors[0]

    exact = [
        GaussianProcess.conditioned(fold.theta, Standardiser(y[:250].mean(), 1), data.rows, data.y, data.weight)
        for fold in fitted.kernels[:-1]
    ]
    expected = np.mean([process(data.unlabelled).loc for process in exact], 0)
    np.testing.assert_allclose(read(fitted, data.unlabelled).loc, expected, atol=1e-6)


def test_the_mean_learns_from_more_labels_than_the_deviation_and_never_from_its_own_fold(monkeypatch):
    monkeypatch.setattr(gaussian_process, "MAX_TUNING_ROWS", 20)
    monkeypatch.setattr(gaussian_process, "MAX_ROWS", 30)
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    data = training_set(X, np.sin(4 * X[:, 0]) * X[:, 1], 150, 0.1)
    fitted = VIEWS["Gaussian process"].fit(data)
    assert len(fitted.predictor.process.weights) == 30
    assert {len(member.weights) for member in fitted.predictor.averaged.members} == {150}

    others, own = data.fold != 0, data.fold == 0
    theta, standardiser = fitted.kernels[0].theta, Standardiser(data.y[others].mean(), 1)
    exact = GaussianProcess.conditioned(theta, standardiser, data.rows.take(others), data.y[others], np.ones(120))
    np.testing.assert_allclose(fitted.held_out.loc[own], exact(data.rows.take(own)).loc, atol=0.005)


def test_a_category_does_not_blur_an_exact_linear_formula():
    random = np.random.default_rng(0)
    levels = random.integers(20, size=(120, 1))
    X = random.normal(size=(20, 3))[levels[:, 0]] + 0.2 * random.normal(size=(120, 3))
    data = training_set(X, X @ [1, -1, 0.5], 60, 0.1, levels)
    np.testing.assert_allclose(
        read(VIEWS["linear model"].fit(data), data.unlabelled).loc, X[60:] @ [1, -1, 0.5], atol=1e-3
    )


def test_the_warp_of_a_migrated_process_gives_the_labels_moments():
    y = np.random.default_rng(0).lognormal(0, 0.6, 500)
    z = stats.zscore(y)
    warped, power = stats.yeojohnson(z)
    warp = Warp(y.mean(), y.std(), power, warped.mean(), warped.std(), z.min(), z.max())
    np.testing.assert_allclose(warp(y), stats.zscore(warped))

    grid = np.linspace(-0.5, 8, 20001)
    density = stats.norm.pdf(warp(grid), 0.2, 0.4) * np.gradient(warp(grid), grid)
    mean = integrate.trapezoid(grid * density, grid)
    std = np.sqrt(integrate.trapezoid((grid - mean) ** 2 * density, grid))
    np.testing.assert_allclose(warp.undo(np.array([0.2]), np.array([0.4])), [[mean], [std]], rtol=2e-3)


def test_ranks_are_normal_scores_and_whitening_decorrelates():
    z = np.random.default_rng(0).normal(size=(5000, 2)) @ [[1, 0.8], [0, 0.6]]
    assert np.abs(features(np.exp(z)).ranked - z).mean() < 0.03
    np.testing.assert_allclose(np.cov(features(z).whitened.T), np.eye(2), atol=0.06)


def test_only_cells_that_would_swamp_the_labelled_rows_are_replaced(table):
    X = table[0] + (np.arange(300) >= 80)[:, None] * [0, 8, 1e12]
    near = without_far_cells(X, 80)
    np.testing.assert_array_equal(near[:, :2], X[:, :2])
    np.testing.assert_array_equal(near[:80], X[:80])
    assert FeatureMap.fit(near).transform(X[:80]).standard[:, 2].std() == pytest.approx(1, abs=0.1)


def test_folds_are_even_and_split_no_group():
    groups = np.repeat(np.arange(20), [1, 2, 3, 4] * 5)
    fold = assign_folds(groups, np.random.RandomState(0))
    assert np.bincount(fold).tolist() == [10] * 5
    assert all(len(set(fold[groups == group])) == 1 for group in range(20))


def test_a_factorisation_off_the_cpu_reads_no_value():
    gram = torch.empty(2, 5, 5, device="meta")  # whose values cannot be read
    assert _factor(gram, gram[:, 0]).shape == gram.shape
