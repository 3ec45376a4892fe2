import math

import pytest
import torch
from references import gaussian, integrate
from scipy import stats
from scipy.integrate import quad

from probdicom.consensus import log_marginal, posterior, predictive, student_t


@pytest.mark.parametrize("n_views", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("seed", range(4))
def test_closed_forms_agree_with_quadrature(n_views, seed):
    torch.manual_seed(seed)
    scales = (0.6 * torch.randn(n_views, dtype=torch.float64)).exp()
    views = 3 + scales * torch.randn(n_views, dtype=torch.float64)
    mass, first, second = (integrate(views, scales, power=power) for power in range(3))

    assert log_marginal(views, scales).item() == pytest.approx(math.log(mass), abs=1e-9)
    assert posterior(views, scales).mean.item() == pytest.approx(first / mass, abs=1e-9)
    assert posterior(views, scales).variance.item() == pytest.approx(second / mass - (first / mass) ** 2, abs=1e-8)
    with_label = integrate([*views, 2.5], [*scales, 0.4])
    log_density = predictive(views, scales, 0.4).log_prob(views.new_tensor(2.5))
    assert log_density.item() == pytest.approx(math.log(with_label / mass), abs=1e-9)


def test_scales_are_deviations_and_a_label_is_less_certain_than_the_consensus():
    views = torch.zeros(4)
    assert posterior(views, 3.0).stddev == pytest.approx(1.5)
    assert predictive(views, 3.0, 2.0).stddev == pytest.approx(2.5)


@pytest.mark.parametrize("shape", [(), (1,), (3,), (5, 1, 1), (2, 3), (5, 2, 3)])
def test_scales_broadcast(shape):
    views, scales = torch.randn(5, 2, 3, dtype=torch.float64), 0.5 + torch.rand(shape, dtype=torch.float64)
    expected = math.log(integrate(views[4, 1], scales.expand(5, 2, 3)[4, 1]))
    assert log_marginal(views, scales)[4, 1].item() == pytest.approx(expected)
    assert posterior(views, scales).batch_shape == (5, 2)


def test_views_far_from_zero_keep_their_precision_in_float32():
    views = torch.tensor([0.0, 0.5, -0.25])
    torch.testing.assert_close(log_marginal(views + 1024, 0.5), log_marginal(views, 0.5), rtol=0, atol=1e-3)


@pytest.mark.parametrize("y", [0.1, 2.0, 30.0])
def test_heavy_tailed_label_density_agrees_with_quadrature(y):
    views = torch.tensor([0.0, 1.0], dtype=torch.float64)
    expected = quad(lambda f_c: gaussian(f_c, 0.5, 0.5) * stats.t.pdf(y, 4, f_c, 0.25), -6, 7, limit=200)[0]
    density = predictive(views, math.sqrt(0.5), 0.25, label_potential=student_t(4)).log_prob(views.new_tensor(y))
    assert density.item() == pytest.approx(math.log(expected), abs=1e-3)


@pytest.mark.parametrize("views", [[0.0, 0.1, 8.0], [-9.0, 0.05, 0.2], [0.0, 0.1, 0.15], [0.0, 0.1, -0.1, 0.5]])
def test_heavy_tailed_consensus_is_near_the_exact_posterior(views):
    def density(value, loc, scale):
        return stats.t.pdf(value, 4, loc, scale)

    mass, first, second = (integrate(views, [0.1] * len(views), density, power) for power in range(3))
    deviation = math.sqrt(second / mass - (first / mass) ** 2)
    f_c = posterior(torch.tensor(views), 0.1, view_potential=student_t(4))
    assert f_c.mean.item() == pytest.approx(first / mass, abs=0.2 * deviation)
    assert 0.6 * deviation < f_c.stddev.item() < 1.1 * deviation


@pytest.mark.parametrize("function", [log_marginal, posterior])
def test_bad_arguments_are_named(function):
    with pytest.raises(ValueError, match="last axis holds the views"):
        function(torch.zeros(4, 3), torch.ones(4))
    with pytest.raises(ValueError, match="positive"):
        function(torch.zeros(3), torch.tensor([1.0, -1.0, 1.0]))
    with pytest.raises(TypeError, match="floating-point"):
        function(torch.tensor([1, 2]), 0.5)


def test_a_view_of_infinite_scale_is_not_counted():
    views, scales = torch.randn(4, 3), torch.tensor([0.3, 1.2, torch.inf])
    torch.testing.assert_close(log_marginal(views, scales), log_marginal(views[:, :2], scales[:2]))
