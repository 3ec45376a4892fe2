"""These need no PyTorch, and hold for ArviZ 0.x and 1.x alike."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

from probdicom.checks._arviz import convergence, monte_carlo_error, plot_densities, plot_ranks, to_arviz


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(size=(2, 500, 3))


def test_export_keeps_the_draws_and_files_divergences_apart(noise):
    data = to_arviz({"f_c": noise, "diverging": noise[..., 0] > 2})
    assert list(data.posterior.data_vars) == ["f_c"]
    assert data.posterior["f_c"].dims[:2] == ("chain", "draw")
    np.testing.assert_array_equal(data.posterior["f_c"], noise)
    np.testing.assert_array_equal(data.sample_stats["diverging"], noise[..., 0] > 2)


@pytest.mark.parametrize("draws", [{}, {"a": np.zeros(9)}, {"a": np.zeros((2, 9)), "b": np.zeros((2, 8))}])
def test_export_needs_chains_and_draws(draws):
    with pytest.raises(ValueError, match=r"\(chains, draws\)"):
        to_arviz(draws)


def test_diagnostics_report_the_worst_entry(noise):
    rhat, ess = convergence({"a": noise})
    assert rhat < 1.02
    assert ess > 600
    apart = noise.copy()
    apart[0, :, 2] += 3
    rhat, ess = convergence({"a": noise, "b": apart})
    assert rhat > 1.5
    assert ess < 20


def test_chains_that_never_moved_have_not_converged(noise):
    assert not convergence({"a": noise, "b": np.ones((2, 500))})[0] < 1.05


@pytest.mark.parametrize(("statistic", "expected"), [("mean", 1000**-0.5), ("sd", 2000**-0.5)])
def test_monte_carlo_error_of_independent_draws(noise, statistic, expected):
    assert monte_carlo_error(noise[..., 0], statistic) == pytest.approx(expected, rel=0.2)


def test_plots_are_saved_and_closed(noise, tmp_path):
    before = plt.get_fignums()
    plot_densities({"one": {"a": noise}, "other": {"a": noise[:1] + 1}}, tmp_path / "new" / "densities.png")
    plot_ranks({"a": np.random.default_rng(0).random((1, 50))}, tmp_path / "ranks.png")
    assert plt.get_fignums() == before
    for path in (tmp_path / "new" / "densities.png", tmp_path / "ranks.png"):
        assert plt.imread(path)[..., :3].std(-1).any()  # something is drawn in colour
