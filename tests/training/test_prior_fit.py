import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro.distributions import HalfNormal, Normal
from pyro.infer.autoguide import AutoNormal

from probdicom import FittedPrior, fit_prior
from probdicom.consensus import Asymmetric, HeavyTailed, Heteroscedastic, Prior, SharedErrors, student_t


def test_a_prior_without_latent_sites_gives_the_plain_mean():
    views = torch.randn(6, 3)
    fitted = fit_prior(Prior(), views, torch.zeros(6))
    torch.testing.assert_close(fitted.posterior(views).mean, views.mean(-1))


def test_a_users_prior_is_fitted_from_unlabelled_rows_alone_without_touching_global_state():
    class Shared(Prior):
        def scales(self, x, n_views):
            return pyro.sample("scale", HalfNormal(x.new_ones(()))), 0.0

    views = torch.randn(400, 1, dtype=torch.float64) + 0.3 * torch.randn(400, 3, dtype=torch.float64)
    state = torch.get_rng_state()
    fitted = fit_prior(Shared(), views, torch.full((400,), torch.nan))
    assert fitted.values["scale"].item() == pytest.approx(views.var(-1).mean().sqrt().item(), rel=0.02)
    assert not list(pyro.get_param_store())
    assert torch.equal(state, torch.get_rng_state())


def test_arrays_in_large_units_without_labels_under_heavy_tails():
    views = 1000 * torch.distributions.StudentT(4).sample((200, 3)).numpy()
    fitted = fit_prior(HeavyTailed(), views, views[:, 0] * float("nan"))
    assert fitted.values["scale"].item() == pytest.approx(1000, rel=0.2)
    assert fitted.posterior(views).batch_shape == (200,)


def test_a_fitted_prior_takes_arrays_and_tensors_of_any_precision():
    views, x = torch.randn(2, 5, 3, dtype=torch.float64)
    fitted = FittedPrior(Heteroscedastic(), 3, AutoNormal(Heteroscedastic().scales)(x, 3))
    torch.testing.assert_close(fitted.scales(x.numpy()), fitted.scales(x))
    torch.testing.assert_close(fitted.posterior(views.float(), x.float()).mean, fitted.posterior(views, x).mean.float())


def test_student_t_must_be_called_and_then_compares_by_value():
    assert HeavyTailed() == HeavyTailed(view_potential=student_t(4)) != HeavyTailed(view_potential=student_t(5))
    with pytest.raises(TypeError, match="call it"):
        Prior(view_potential=student_t)


def prior_of(scales, **potentials):
    return type("Own", (Prior,), {"scales": lambda self, x, n_views: scales()})(**potentials)


def test_two_views_that_share_an_error_do_not_outvote_a_good_one_at_kappa_div_1():
    f_c, shared = torch.randn(2, 400)
    views = torch.stack([f_c + shared, f_c + shared, f_c], -1) + torch.tensor([0.01, 0.01, 0.1]) * torch.randn(400, 3)
    fitted = fit_prior(Asymmetric(), views, f_c + 0.1 * torch.randn(400), kappa_div=1)
    assert (fitted.posterior(views).mean - f_c).std() < 0.12


@pytest.mark.parametrize(
    ("prior", "views", "y", "options", "message"),
    [
        (Asymmetric(), torch.zeros(4, 2), torch.zeros(3), {}, "Expected views"),
        (Asymmetric(), torch.full((4, 2), torch.inf), torch.zeros(4), {}, "finite"),
        (Asymmetric(), torch.zeros(4, 2), torch.zeros(4), {"kappa_div": 2}, "kappa_div"),
        (Asymmetric(), torch.zeros(4, 2), torch.zeros(4), {"inference": "map"}, "inference must be"),
        (prior_of(lambda: (pyro.sample("s", Normal(0.0, 1)), 0.1)), torch.zeros(4, 2), torch.zeros(4), {}, "positive"),
        (prior_of(lambda: (torch.ones(4), 0.1)), torch.zeros(4, 2), torch.zeros(4), {}, "broadcast"),
        (Heteroscedastic(), torch.zeros(4, 2), torch.zeros(4), {}, "needs the inputs"),
        (Heteroscedastic(), torch.zeros(4, 2), torch.zeros(4), {"x": torch.zeros(4)}, "Expected views"),
        (prior_of(lambda: (1, 0), label_potential=student_t()), torch.zeros(4, 2), torch.zeros(4), {}, "y_scale"),
    ],
)
def test_bad_input_is_named(prior, views, y, options, message):
    with pytest.raises(ValueError, match=message):
        fit_prior(prior, views, y, **options)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_fit_without_gradients_is_the_same_fit(mode):
    views, y = torch.randn(30, 2), torch.randn(30)
    with mode():
        inside = fit_prior(Asymmetric(), views + 0, y + 0)
    torch.testing.assert_close(inside.values, fit_prior(Asymmetric(), views, y).values)


def test_tables_series_and_masked_arrays_give_the_fit_of_their_numbers(hasty):
    views, x, y = torch.randn(20, 2).double(), torch.randn(20, 2).double(), torch.randn(20).double()
    y[0], table = torch.nan, pd.DataFrame(x.numpy(), columns=["a", "b"])
    for prior in Heteroscedastic(), SharedErrors():
        expected = fit_prior(prior, views, y, x, inference="mode").scales(x)
        for labels in pd.Series(y.numpy(), range(5, 25), "Float64"), np.ma.array(y.nan_to_num(9), mask=y.isnan()):
            fitted = fit_prior(prior, pd.DataFrame(views.numpy()), labels, table, inference="mode")
            torch.testing.assert_close(fitted.scales(table[["b", "a"]]), expected)
        with pytest.raises(ValueError, match="'site' of x must hold numbers"):
            fit_prior(prior, views, y, table.assign(site="north"))


@pytest.mark.parametrize("first", [5_000_000, 202_400_000])
def test_long_identifiers_stay_apart_as_levels_beside_views_in_single_precision(first):
    class BySite(Prior):
        reads = ("site",)

        def scales(self, x, n_views):
            site = self.category(x, "site")
            assert site.levels == (str(first), str(first + 1))
            log_scales = pyro.sample("log_scales", Normal(x.new_zeros(site.n_levels), 2.0).to_event(1))
            return log_scales[site.codes, None].exp(), 0.0

    y, site = torch.randn(200), torch.arange(200) % 2
    views = (y + torch.tensor([0.1, 5.0])[site] * torch.randn(200))[:, None]
    fitted = fit_prior(BySite(), views, y, pd.DataFrame({"site": first + site.numpy()}), inference="mode")
    found = fitted.predictive(views[:3], pd.DataFrame({"site": first + np.arange(3)})).stddev
    assert found.tolist() == pytest.approx([0.1, 5.0, 1.0], rel=0.2)  # a new site has the prior's mode


def test_svi_finds_the_slope_on_a_column_in_large_units():
    class ByDepth(Prior):
        reads = ("depth",)

        def scales(self, x, n_views):
            intercept = pyro.sample("intercept", Normal(x.new_tensor(-1.0), 1.0))
            slope = pyro.sample("slope", Normal(x.new_tensor(0.0), 0.2))
            return (intercept + slope * self.read(x, "depth")).exp(), x.new_tensor(0.1)

    depth, y = 5 + 75 * torch.rand(300), torch.randn(300)
    views = (y + 0.1 * torch.randn(300))[:, None] + (0.025 * depth - 2).exp()[:, None] * torch.randn(300, 3)
    fitted = fit_prior(ByDepth(), views, y, pd.DataFrame({"depth": depth.numpy()}))
    assert fitted.values["slope"].item() == pytest.approx(0.025, abs=0.003)
