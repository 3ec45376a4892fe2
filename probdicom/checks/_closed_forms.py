"""The paper's two results, checked against the explicit model, which uses neither."""

import math
from collections.abc import Callable
from functools import partial

import torch
from pyro import poutine
from pyro.distributions import Categorical, Cauchy, MixtureSameFamily, Normal
from torch import Tensor

from probdicom import consensus
from probdicom.checks._densities import effective_size, log_density
from probdicom.checks._nuts import nuts
from probdicom.checks._report import Check, Report
from probdicom.consensus.conditionals import view_scales
from probdicom.consensus.potentials import Potential
from probdicom.training.scope import seeded

_BATCHES = 200
_MIN_EFFECTIVE_DRAWS = 1000  # with fewer, the Monte Carlo error is itself too uncertain to set a tolerance


def conditional(
    views: Tensor,
    scales: Tensor | float,
    claim: Callable[[Tensor, Tensor], Normal] | None = None,
    *,
    view_potential: Potential = Normal,
    draws: int = 1000,
    seed: int = 0,
) -> Report:
    """Check that f_c | f is `claim(views, scales)`, by NUTS on the explicit model. `views` is (rows, M).

    The default claim is `consensus.posterior`. Each row's mean, standard deviation and shape are compared.
    """
    views, scales = _rows(views, scales)
    claimed = (claim or partial(consensus.posterior, view_potential=view_potential))(views, scales)
    _check_shape(claimed.batch_shape, views)
    model = partial(consensus.model, views, scales, view_potential=view_potential)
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
    claim: Callable[[Tensor, Tensor], Tensor] = consensus.log_marginal,
    *,
    view_potential: Potential = Normal,
    draws: int = 200_000,
    seed: int = 0,
) -> Report:
    """Check that log p(f) is `claim(views, scales)`, normaliser included. `views` is (rows, M).

    p(f) = E_q[p(f, f_c) / q(f_c)] under the explicit model, where q puts a Cauchy on each view: its tails
    keep the weights bounded. The report's draws are the estimates of log p(f) from 200 batches.
    """
    views, scales = _rows(views, scales)
    if draws < _BATCHES:
        raise ValueError(f"draws must be at least {_BATCHES}; got {draws}.")
    claimed = claim(views, scales)
    _check_shape(claimed.shape, views)

    checks, sizes, batches = [], [], []
    with seeded(seed):
        for row, analytic in enumerate(claimed.tolist()):
            log_weights = _log_weights(views[row], scales[row], view_potential, draws - draws % _BATCHES)
            estimate = _log_mean_exp(log_weights)
            weights = (log_weights - estimate).exp()  # of mean one, so their standard error is that of the logarithm
            error = weights.std().item() / math.sqrt(len(weights))
            checks.append(Check(f"log p(f[{row}])", analytic, estimate.item(), error))
            sizes.append(effective_size(weights))
            batches.append(_log_mean_exp(log_weights.view(-1, _BATCHES)))
    checks.append(Check("smallest ESS", _MIN_EFFECTIVE_DRAWS, torch.stack(sizes).min().item(), relation=">="))
    return Report(checks, {"log p(f)": torch.stack(batches, -1)[None].numpy()})


def _log_weights(views: Tensor, scales: Tensor, view_potential: Potential, draws: int) -> Tensor:
    """log p(f, f_c) − log q(f_c) for one row, at draws from q. Shapes: (M,) -> (draws,)."""
    proposal = MixtureSameFamily(Categorical(torch.ones_like(views)), Cauchy(views, scales))
    f_c = proposal.sample((draws,))
    joint = poutine.trace(poutine.condition(consensus.model, {"f_c": f_c}))
    trace = joint.get_trace(views.expand(draws, -1), scales, view_potential=view_potential)
    return log_density(trace) - proposal.log_prob(f_c)


def _rows(views: Tensor, scales: Tensor | float) -> tuple[Tensor, Tensor]:
    """Both as (rows, M), on the CPU and in float64, whose rounding is far below any Monte Carlo error."""
    views = torch.as_tensor(views)
    if views.ndim != 2 or not views.numel() or not views.isfinite().all():
        raise ValueError(f"views must be finite and of shape (rows, M); got shape {tuple(views.shape)}.")
    views = views.detach().cpu().double()
    return views, view_scales(views, scales).detach().expand_as(views)


def _check_shape(shape: torch.Size, views: Tensor) -> None:
    if shape != views.shape[:1]:
        raise ValueError(f"The claim must have one entry per row, ({len(views)},); got {tuple(shape)}.")


def _log_mean_exp(values: Tensor) -> Tensor:
    return values.logsumexp(0) - math.log(len(values))
