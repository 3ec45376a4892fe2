"""Pyro's ELBO, kept apart by site and by run.

Pyro's own classes return one scalar, and read it back from the device at every step. These are the same sums
over the same traces.
"""

from collections.abc import Callable
from typing import Any

import torch
from pyro import poutine
from pyro.distributions import Normal
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import kl_divergence


def run_losses(model: Callable[..., Any], guide: Callable[..., Any], *args: Any) -> Tensor:
    """The terms of `Trace_ELBO.differentiable_loss`, summed over every plate but the outermost.

    That plate holds the runs, and every latent site must be reparameterised. Shape: (runs,).
    """

    def with_common_noise(*args: Any) -> None:
        with CommonNoise():
            guide(*args)

    terms = site_losses(model, with_common_noise, *args).values()
    total: Any = sum(term.reshape(term.shape[0], -1).sum(1) for term in terms)
    return total


def site_losses(
    model: Callable[..., Any], guide: Callable[..., Any], *args: Any, analytic_kl: bool = False
) -> dict[str, Tensor]:
    """Each site's share of the negative ELBO: `Trace_ELBO`'s, or with `analytic_kl` that of `TraceMeanField_ELBO`."""
    drawn: Any = poutine.trace(guide).get_trace(*args)
    replayed: Any = poutine.trace(poutine.replay(model, drawn)).get_trace(*args)
    losses = {}
    for name, site in replayed.nodes.items():
        if site["type"] != "sample" or site_is_subsample(site):
            continue
        p, value = site["fn"], site["value"]
        if site["is_observed"]:
            loss = -p.log_prob(value)
        else:
            q = drawn.nodes[name]["fn"]
            loss = kl_divergence(q, p) if analytic_kl else q.log_prob(value) - p.log_prob(value)
        losses[name] = loss * site["scale"]
    return losses


class CommonNoise(Messenger):
    """Draw each Gaussian site once, and share the standard noise along the run axis.

    A run's draws then do not depend on which other runs train beside it, and cost 1 / runs as much.
    """

    def _pyro_sample(self, msg: Any) -> None:
        normal = getattr(msg["fn"], "base_dist", msg["fn"])
        if msg["value"] is None and isinstance(normal, Normal):
            msg["value"] = torch.addcmul(normal.loc, normal.scale, torch.randn_like(normal.loc[:1]))
