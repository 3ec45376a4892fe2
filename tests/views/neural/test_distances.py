import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from scipy.spatial.distance import cityblock, cosine, euclidean
from scipy.special import softmax
from scipy.stats import entropy, norm
from torch.distributions import Normal

from probdicom.views.neural import distances

FEATURE_DISTANCES = [distances.l1, distances.l2, distances.neighbour_kl]


def gaussian(*shape):
    return Normal(torch.randn(shape).double(), torch.rand(shape).double() + 0.5)


def test_wasserstein_is_the_bures_formula_in_any_basis():
    p, q = gaussian(5), gaussian(5)
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]
    a, b = (basis @ np.diag(each.variance.numpy()) @ basis.T for each in (p, q))
    means = euclidean(basis @ p.loc.numpy(), basis @ q.loc.numpy()) ** 2
    bures = np.trace(a + b - 2 * sqrtm(sqrtm(a) @ b @ sqrtm(a)))
    assert distances.wasserstein(p, q).item() == pytest.approx(means + bures, rel=1e-10)


def test_gaussian_kl_matches_monte_carlo_in_the_stated_direction():
    p, q = gaussian(4), gaussian(4)
    draws = p.sample((100_000,)).numpy()
    ratios = (norm.logpdf(draws, p.loc, p.scale) - norm.logpdf(draws, q.loc, q.scale)).sum(1)
    estimate = pytest.approx(ratios.mean(), abs=4 * ratios.std() / len(ratios) ** 0.5)
    assert distances.gaussian_kl(p, q).item() == estimate
    assert distances.gaussian_kl(q, p).item() != estimate


def test_l1_and_l2_match_scipy():
    a, b = torch.randn(2, 6, 9).double()
    assert distances.l1(a, b).item() == pytest.approx(np.mean(list(map(cityblock, a, b))) / 9)
    assert distances.l2(a, b).item() == pytest.approx(np.mean(list(map(euclidean, a, b))) / 3)


def test_neighbour_kl_matches_a_loop_over_rows_of_unequal_widths():
    a, b = torch.randn(6, 3).double(), torch.randn(6, 8).double()

    def odds(rows, i):
        return [1 - cosine(rows[i], rows[j]) / 2 for j in range(6) if j != i]

    expected = np.mean([entropy(odds(a, i), odds(b, i)) for i in range(6)])
    assert distances.neighbour_kl(a, b).item() == pytest.approx(expected, rel=1e-10)


def test_fusion_is_attention_by_correlation():
    shallow, deep = torch.randn(16, 3).double(), torch.randn(16, 5).double()
    weights = softmax(4 * np.corrcoef(deep.T, shallow.T)[:5, 5:], axis=1)
    np.testing.assert_allclose(distances.fuse(shallow, deep), deep.numpy() + shallow.numpy() @ weights.T, atol=1e-3)


def test_renumbering_units_is_no_diversity():
    shallow, deep = torch.rand(16, 3).double(), torch.rand(16, 5).double()
    renumbered = distances.fuse(shallow.flip(1), deep.roll(2, 1))
    assert distances.neighbour_kl(distances.fuse(shallow, deep), renumbered).item() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("function", [*FEATURE_DISTANCES, distances.fuse])
def test_leading_axes_broadcast(function):
    a, b = torch.randn(2, 1, 6, 4), torch.randn(3, 6, 4)
    torch.testing.assert_close(function(a, b)[1, 2], function(a[1, 0], b[2]))


@pytest.mark.parametrize("distance", FEATURE_DISTANCES)
@pytest.mark.parametrize("rows", [[[1.0, 2]], [[0.0, 0], [0, 0], [0, 0]], [[1.0, 0], [-1, 0], [0, 0]]])
def test_degenerate_batches_have_finite_gradients(distance, rows):
    a = torch.tensor(rows, requires_grad=True)
    value = distance(distances.fuse(a, a), a.detach())
    assert value.isfinite()
    assert torch.autograd.grad(value, a)[0].isfinite().all()


def test_penalty_needs_its_unit_and_then_saturates():
    def slope(distance, unit):
        distance = torch.tensor(distance, requires_grad=True)
        return torch.autograd.grad(distances.saturating(distance, unit), distance)[0].item() * unit

    assert slope(813.0, 1.0) == 0
    assert slope(813.0, 813.0) == pytest.approx(-1 / (1 + np.e))
    assert -1e-4 < slope(8130.0, 813.0) < 0
