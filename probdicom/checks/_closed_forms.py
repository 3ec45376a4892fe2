"""The paper's two results, checked against the explicit model, which uses neither."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from pyro import poutine
from pyro.distributions import Categorical, Cauchy, MixtureSameFamily, Normal
from torch import Tensor

from probdicom import consensus
from probdicom.checks._densities import effective_size, log_density
from probdicom.checks._nuts import nuts
from probdicom.checks._report import Check, Report
from probdicom.consensus.conditionals import like, view_loadings, view_scales
from probdicom.consensus.potentials import Potential
from probdicom.training.scope import seeded

_BATCHES = 200
_MIN_EFFECTIVE_DRAWS = 1000  # with fewer, the Monte Carlo error is itself too uncertain to set a tolerance


@torch.inference_mode(False)
def conditional(
    views: Tensor,
    scales: Tensor | float,
    claim: Callable[..., Normal] | None = None,
    *,
    view_potential: Potential = Normal,
    biases: Tensor | None = None,
    loadings: Tensor | None = None,
    draws: int = 1000,
    seed: int = 0,
) -> Report:
    """Check that f_c | f is `claim(views, scales)`, by NUTS on the explicit model. `views` is (rows, M).

    The default claim is `consensus.posterior`. Each row's mean, standard deviation and shape are compared.
    `biases` and `loadings`, if given, reach the model and the claim by name. NaN marks a missing view.
    """
    views, scales, errors = _rows(views, scales, biases, loadings)
    claimed = (claim or partial(consensus.posterior, view_potential=view_potential))(views, scales, **errors)
    _check_shape(claimed.batch_shape, views)
    model = partial(consensus.model, views, scales, view_potential=view_potential, **errors)
    sampled = nuts(model, draws=draws, warmup=draws // 4, seed=seed)

    checks = []
    for row, (mean, sd) in enumerate(zip(claimed.mean.tolist(), claimed.stddev.tolist(), strict=True)):
        f_c = sampled.draws["f_c"].reshape(-1, draws, len(views))[..., row]
        checks += [
            Check.from_draws(f"f_c[{row}]: mean", mean, f_c),
            Check.from_draws(f"f_c[{row}]: sd", sd, f_c, "sd"),
            Check.from_draws(f"f_c[{row}]: mass within one sd", math.erf(0.5**0.5), abs(f_c - mean) < sd),
        ]
    return Report([*checks, *sampled.checks], sampled.draws)


@torch.no_grad()
def marginal(
    views: Tensor,
    scales: Tensor | float,
    claim: Callable[..., Tensor] = consensus.log_marginal,
    *,
    view_potential: Potential = Normal,
    biases: Tensor | None = None,
    loadings: Tensor | None = None,
    draws: int = 200_000,
    seed: int = 0,
) -> Report:
    """Check that log p(f) is `claim(views, scales)`, normaliser included. `views` is (rows, M).

    p(f) = E_q[p(f, f_c) / q(f_c)] under the explicit model, where q puts a Cauchy on each view: its tails
    keep the weights bounded. The report's draws are the estimates of log p(f) from 200 batches.
    `biases` and `loadings`, if given, reach the model and the claim by name. NaN marks a missing view.
    """
    views, scales, errors = _rows(views, scales, biases, loadings)
    if draws < _BATCHES:
        raise ValueError(f"draws must be at least {_BATCHES}; got {draws}.")
    claimed = claim(views, scales, **errors)
    _check_shape(claimed.shape, views)

    checks, sizes, batches = [], [], []
    with seeded(seed):
        for row, analytic in enumerate(claimed.tolist()):
            own = {name: values[row] for name, values in errors.items()}
            log_weights = _log_weights(views[row], scales[row], view_potential, own, draws - draws % _BATCHES)
            estimate = _log_mean_exp(log_weights)
            weights = (log_weights - estimate).exp()  # of mean one, so their standard error is that of the logarithm
            error = weights.std().item() / math.sqrt(len(weights))
            checks.append(Check(f"log p(f[{row}])", analytic, estimate.item(), error))
            sizes.append(effective_size(weights))
            batches.append(_log_mean_exp(log_weights.view(-1, _BATCHES)))
    checks.append(Check("smallest ESS", _MIN_EFFECTIVE_DRAWS, torch.stack(sizes).min().item(), relation=">="))
    return Report(checks, {"log p(f)": torch.stack(batches, -1)[None].numpy()})


def _log_weights(
    views: Tensor, scales: Tensor, view_potential: Potential, errors: dict[str, Any], draws: int
) -> Tensor:
    """log p(f, f_c) − log q(f_c) for one row, at draws from q. Shapes: (M,) -> (draws,)."""
    seen = views.isfinite() & scales.isfinite()
    widths = scales + errors["loadings"].norm(dim=-1) if "loadings" in errors else scales
    cauchies = Cauchy((views - errors.get("biases", 0))[seen], widths[seen])
    proposal = MixtureSameFamily(Categorical(torch.ones_like(views[seen])), cauchies)
    f_c = proposal.sample((draws,))
    joint = poutine.trace(poutine.condition(consensus.model, {"f_c": f_c}))
    trace = joint.get_trace(views.expand(draws, -1), scales, view_potential=view_potential, **errors)
    return log_density(trace) - proposal.log_prob(f_c)


def _rows(
    views: Tensor, scales: Tensor | float, biases: Tensor | None, loadings: Tensor | None
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Each with an entry per row, on the CPU and in float64, whose rounding is far below any Monte Carlo error."""
    views = torch.as_tensor(views)
    if views.ndim != 2 or not views.numel() or views.isinf().any() or views.isnan().all(1).any():
        raise ValueError(
            f"views must be (rows, M), and finite or, for some of a row, NaN; got shape {tuple(views.shape)}."
        )
    views, errors = views.detach().to("cpu", torch.float64, copy=True), {}
    if biases is not None:
        errors["biases"] = like(views, biases).detach().expand_as(views)
    if loadings is not None:
        errors["loadings"] = view_loadings(views, loadings).detach().expand(*views.shape, -1)
    return views, view_scales(views, scales).detach().expand_as(views), errors


def _check_shape(shape: torch.Size, views: Tensor) -> None:
    if shape != views.shape[:1]:
        raise ValueError(f"The claim must have one entry per row, ({len(views)},); got {tuple(shape)}.")


def _log_mean_exp(values: Tensor) -> Tensor:
    return values.logsumexp(0) - math.log(len(values))
