"""Pyro's ELBO, kept apart by run."""

from collections.abc import Callable
from typing import Any

import torch
from pyro import poutine
from pyro.distributions import Normal
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor


def run_losses(model: Callable[..., Any], guide: Callable[..., Any], *args: Any) -> Tensor:
    """The terms of `Trace_ELBO.differentiable_loss`, summed over every plate but the outermost.

    That plate holds the runs, and every latent site must be reparameterised. Shape: (runs,).
    """
    with poutine.trace() as guide_tracer, CommonNoise():
        guide(*args)
    model_trace = poutine.trace(poutine.replay(model, guide_tracer.trace)).get_trace(*args)
    return _log_density(guide_tracer.trace) - _log_density(model_trace)


def _log_density(trace: Any) -> Any:
    sites = (site for site in trace.nodes.values() if site["type"] == "sample" and not site_is_subsample(site))
    terms = (site["fn"].log_prob(site["value"]) * site["scale"] for site in sites)
    return sum(term.reshape(term.shape[0], -1).sum(1) for term in terms)


class CommonNoise(Messenger):
    """Draw each Gaussian site once, and share the standard noise along the run axis.

    A run's draws then do not depend on which other runs train beside it, and cost 1 / runs as much.
    """

    def _pyro_sample(self, msg: Any) -> None:
        normal = getattr(msg["fn"], "base_dist", msg["fn"])
        if msg["value"] is None and isinstance(normal, Normal):
            msg["value"] = torch.addcmul(normal.loc, normal.scale, torch.randn_like(normal.loc[:1]))
