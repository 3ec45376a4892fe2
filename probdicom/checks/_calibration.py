"""Simulation-based calibration: a truth drawn from the prior has a uniform rank in its own posterior.

Each posterior is importance-sampled from a pool of prior draws that the truth has joined. Given the data,
the chance that a member is the truth is its normalised weight, so the weighted rank is exactly uniform for
a pool of any size and any prior. A small pool costs power, and does not bias the ranks.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from probdicom import consensus
from probdicom.checks._densities import effective_size, log_density
from probdicom.checks._report import Check, Report
from probdicom.consensus import Prior
from probdicom.consensus.potentials import is_gaussian
from probdicom.training.scope import isolated_pyro, seeded

LogMarginal = Callable[[Tensor, Tensor], Tensor]

_MIN_EFFECTIVE_DRAWS = 5  # where the truth takes all the weight, its rank is uniform whatever the claim


@torch.no_grad()
def calibration(
    prior: Prior,
    claim: LogMarginal | None = None,
    *,
    n_views: int = 3,
    x: Tensor | None = None,
    replicates: int = 300,
    draws: int = 3000,
    seed: int = 0,
) -> Report:
    """Check that the posterior of the scales and of `f_c` is calibrated on data simulated from `prior`.

    A data set has the rows of `x` (rows, inputs), by default four random ones of one input, and the first
    half are labelled. With Gaussian potentials the scales are inferred through `claim(views, scales)`, by
    default `consensus.log_marginal`; with others, through the explicit model and its guide.
    The report's draws are the ranks, in [0, 1].
    """
    if is_gaussian(prior.view_potential) and is_gaussian(prior.label_potential):
        claim = claim or consensus.log_marginal
    elif claim is not None:
        raise ValueError("A claimed log marginal needs Gaussian potentials; others run through the explicit model.")
    if x is not None and (x.ndim != 2 or len(x) < 2):
        raise ValueError(f"x must be (rows, inputs), with two rows or more; got {tuple(x.shape)}.")
    if n_views < 1 or replicates < 30 or draws < replicates:
        raise ValueError(f"Expected n_views >= 1 and draws >= replicates >= 30; got {n_views}, {draws}, {replicates}.")

    with seeded(seed), isolated_pyro():
        x = torch.randn(4, 1, device="cpu") if x is None else x.cpu()
        scales = _draw_scales(prior, x, n_views, replicates + draws)
        truths, pool = scales[:replicates], scales[replicates:]
        ranked = _varying_scales(pool)
        results = [_replicate(prior, claim, torch.cat([truth[None], pool]), ranked) for truth in truths]
    ranks = torch.stack([ranks for ranks, _ in results])
    names = [*ranked, "f_c, labelled", "f_c, unlabelled", "log likelihood"]
    by_name = dict(zip(names, ranks.T, strict=True))
    if not pool[..., -1].any():
        del by_name["f_c, labelled"]  # it is the label

    # A uniform's variance is 1/12. The replicates share the pool, which adds the second term.
    error = math.sqrt((1 / replicates + 1 / draws) / 12)
    checks = []
    for name, rank in by_name.items():
        checks.append(Check(f"{name}: mean rank", 0.5, rank.mean().item(), error))  # a bias moves it
        checks.append(Check(f"{name}: spread", 0.5, (2 * rank - 1).abs().mean().item(), error))  # so does a wrong width
    size = torch.stack([size for _, size in results]).median().item()
    checks.append(Check("median ESS", _MIN_EFFECTIVE_DRAWS, size, relation=">="))
    return Report(checks, {name: rank[None].numpy() for name, rank in by_name.items()})


def _draw_scales(prior: Prior, x: Tensor, n_views: int, count: int) -> Tensor:
    """Draws from the prior, the label's scale after the views'. Shape: (count, rows, M + 1), in float64."""
    trace: Any = poutine.trace(prior.scales).get_trace(x, n_views)
    if factors := [name for name in trace.observation_nodes if not trace.nodes[name]["infer"].get("_deterministic")]:
        raise ValueError(f"A prior with observed sites or factors cannot be simulated; found {factors}.")
    drawn = x.new_empty(count, len(x), n_views + 1, dtype=torch.float64)
    for draw in drawn:
        draw[:, :-1], draw[:, -1] = prior.scales(x, n_views)
    y_scale = drawn[..., -1]
    if not (drawn.isfinite().all() and (drawn[..., :-1] > 0).all() and ((y_scale > 0).all() or not y_scale.any())):
        raise ValueError("The prior must give positive, finite scales; the label's may instead be zero throughout.")
    return drawn


def _varying_scales(pool: Tensor) -> dict[str, int]:
    """The first row's scales that are worth ranking, by column: neither fixed nor a copy of another."""
    first = pool[:, 0].T
    names = [*(f"scales[{view}]" for view in range(len(first) - 1)), "y_scale"]
    return {
        name: column
        for column, (name, values) in enumerate(zip(names, first, strict=True))
        if (values != values[0]).any() and not (first[:column] == values).all(1).any()
    }


def _replicate(
    prior: Prior, claim: LogMarginal | None, scales: Tensor, ranked: dict[str, int]
) -> tuple[Tensor, Tensor]:
    """Simulate data from `scales[0]`, and return the truth's ranks and the posterior's effective size."""
    f_c = torch.randn_like(scales[0, :, 0])  # any value will do: under the flat prior, ranks do not depend on it
    views = prior.view_potential(f_c[:, None], scales[0, :, :-1]).sample().expand(len(scales), -1, -1)
    y_scale = scales[0, :, -1]
    y = (prior.label_potential(f_c, y_scale).sample() if y_scale.any() else f_c).expand(len(scales), -1)

    half = len(f_c) // 2
    groups = [(slice(half), y[:, :half]), (slice(half, None), None)]
    terms = [_weigh(prior, claim, f_c[rows], views[:, rows], scales[:, rows], labels) for rows, labels in groups]
    drawn, log_likelihood, log_weights = (torch.stack(term, -1) for term in zip(*terms, strict=True))

    # The likelihood is ranked too: a posterior that ignored the data would pass on the parameters alone.
    values = torch.cat([scales[:, 0, list(ranked.values())], drawn, log_likelihood.sum(-1, keepdim=True)], -1)
    weights = log_weights.sum(-1).softmax(0)
    below, tied = weights @ (values < values[0]).double(), weights @ (values == values[0]).double()
    return below + torch.rand_like(tied) * tied, effective_size(weights)


def _weigh(
    prior: Prior, claim: LogMarginal | None, true_f_c: Tensor, views: Tensor, scales: Tensor, y: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Give each member of the pool an `f_c` from the guide. Returns its first row's, the log joint and the weight."""
    scales, y_scale = scales[..., :-1], scales[..., -1]
    potentials = {"view_potential": prior.view_potential, "label_potential": prior.label_potential}
    proposal: Any = poutine.trace(consensus.guide).get_trace(views, scales, y, y_scale, **potentials)
    if "f_c" in proposal:  # an exact label leaves nothing to draw
        proposal.nodes["f_c"]["value"][0] = true_f_c
    replayed = poutine.replay(consensus.model, proposal)
    joint: Any = poutine.trace(replayed).get_trace(views, scales, y, y_scale, **potentials)
    log_joint = log_density(joint)

    if claim is None:
        log_weight = log_joint - log_density(proposal)
    else:
        log_weight = claim(views, scales)
        if y is not None:
            log_weight = log_weight + consensus.predictive(views, scales, y_scale).log_prob(y)
    return joint.nodes["f_c"]["value"][:, 0], log_joint.sum(-1), log_weight.sum(-1)
