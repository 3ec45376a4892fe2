import math

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from references import integrate
from scipy import stats

from probdicom.consensus import collapsed, guide, log_marginal, model, student_t

SCALES = torch.tensor([0.3, 0.7, 1.5], dtype=torch.float64)


def test_the_views_and_the_label_are_readings_of_a_latent_f_c():
    views, y = torch.randn(4, 2, 3, dtype=torch.float64), torch.randn(4, 2, dtype=torch.float64)
    trace = poutine.trace(model).get_trace(views, SCALES, y, 0.2)
    f_c = trace.nodes["f_c"]["value"]

    assert poutine.util.prune_subsample_sites(trace).stochastic_nodes == ["f_c"]
    expected = stats.norm.logpdf(views, f_c[..., None], SCALES).sum() + stats.norm.logpdf(y, f_c, 0.2).sum()
    assert trace.log_prob_sum().item() == pytest.approx(expected)


@pytest.mark.parametrize("label", ["none", "noisy", "exact"])
@pytest.mark.parametrize("shape", [(), (1,), (5,), (3, 2)])
def test_every_draw_of_the_explicit_elbo_is_the_collapsed_form_and_the_integral(label, shape):
    views = torch.randn(*shape, 3, dtype=torch.float64, requires_grad=True)
    scales = SCALES.clone().requires_grad_()
    y = torch.randn(shape, dtype=torch.float64)
    arguments = (views, scales, *{"none": (), "noisy": (y, 0.4), "exact": (y,)}[label])

    explicit = Trace_ELBO().differentiable_loss(model, guide, *arguments)
    integrated = Trace_ELBO().differentiable_loss(collapsed, lambda *_: None, *arguments)
    torch.testing.assert_close(explicit, integrated, rtol=0, atol=1e-11)
    torch.testing.assert_close(*(torch.autograd.grad(loss, [views, scales]) for loss in (explicit, integrated)))

    log_density = {
        "none": lambda row, _: math.log(integrate(row, SCALES)),
        "noisy": lambda row, y: math.log(integrate([*row, y], [*SCALES, 0.4])),
        "exact": lambda row, y: stats.norm.logpdf(row, y, SCALES).sum(),
    }[label]
    assert -explicit.item() == pytest.approx(sum(map(log_density, views.detach().reshape(-1, 3), y.reshape(-1))))


def test_stock_autoguides_work_on_the_model():
    with pyro.get_param_store().scope():
        assert AutoNormal(model)(torch.randn(4, 2, 3), 0.5)["f_c"].shape == (4, 2)


@pytest.mark.parametrize("programs", [(model, guide), (collapsed, lambda *_: None)], ids=["explicit", "collapsed"])
def test_minibatches_in_the_callers_plate_average_to_the_full_elbo(programs):
    views = torch.randn(6, 3, dtype=torch.float64)

    def subsampled(program):
        def run(rows):
            with pyro.plate("data", 6, subsample=rows):
                program(views[rows], SCALES)

        return run

    losses = [Trace_ELBO().loss(*map(subsampled, programs), rows) for rows in torch.arange(6).split(2)]
    assert -sum(losses) / 3 == pytest.approx(log_marginal(views, SCALES).sum().item())


def test_the_heavy_tailed_elbo_is_a_close_lower_bound_with_an_outlying_label():
    row, y, copies = [0.0, 0.2, 0.3], 6.0, 20000
    potentials = {"view_potential": student_t(4), "label_potential": student_t(4)}
    arguments = torch.tensor(row).expand(copies, 3), 0.3, torch.full((copies,), y), 0.3
    elbo = -Trace_ELBO().loss(model, guide, *arguments, **potentials) / copies
    exact = math.log(integrate([*row, y], [0.3] * 4, lambda value, loc, scale: stats.t.pdf(value, 4, loc, scale)))
    assert exact - 0.06 < elbo < exact + 0.005


def test_a_heavy_tailed_label_without_a_scale_is_refused():
    with pytest.raises(ValueError, match="positive y_scale"):
        model(torch.zeros(4, 3), 1.0, torch.zeros(4), label_potential=student_t())
