"""Pyro's NUTS, with its convergence as part of the verdict."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS
from torch import Tensor

from probdicom.checks._arviz import convergence
from probdicom.checks._report import Check, Report
from probdicom.training.scope import isolated_pyro, seeded

MIN_ESS_PER_CHAIN = 100
MAX_RHAT = 1.05  # at the smallest ESS allowed, chains that have mixed often exceed 1.01 by chance


@torch.inference_mode(False)  # which also lifts a caller's no_grad
def nuts(
    model: Callable[[], Any],
    *,
    sites: Sequence[str] = (),
    draws: int = 500,
    warmup: int = 200,
    chains: int = 2,
    seed: int = 0,
    **options: Any,
) -> Report:
    """Sample a Pyro `model` of no arguments. The report judges R̂, ESS and divergences, and holds the draws.

    `sites` names what to keep and diagnose, by default every latent site. Where those are not identified,
    as with a network's weights, name `pyro.deterministic` sites. `options` go to `pyro.infer.NUTS`.
    """
    if chains < 2 or draws < 4:
        raise ValueError(f"R-hat needs 2 chains of 4 draws or more; got chains={chains} and draws={draws}.")
    with seeded(seed), isolated_pyro():
        if sites and (missing := set(sites) - set(poutine.trace(model).get_trace().nodes)):
            raise ValueError(f"The model has no sites named {sorted(missing)}.")
        runs = [_chain(model, sites, draws, warmup, options) for _ in range(chains)]
    samples = {name: np.stack([run[name] for run in runs]) for name in runs[0]}
    rhat, ess = convergence(samples)
    diagnostics = [
        Check("largest R-hat", MAX_RHAT, rhat, relation="<="),
        Check("smallest ESS", MIN_ESS_PER_CHAIN * chains, ess, relation=">="),
        Check("divergences", 0, int(samples["diverging"].sum())),
    ]
    return Report(diagnostics, samples)


def _chain(
    model: Callable[[], Any], sites: Sequence[str], draws: int, warmup: int, options: dict[str, Any]
) -> dict[str, np.ndarray]:
    mcmc = MCMC(NUTS(model, **options), draws, warmup, disable_progbar=True)
    mcmc.run()
    samples = mcmc.get_samples()
    if sites:
        samples = _replay(model, samples, sites, draws)
    diverging = np.isin(np.arange(draws), mcmc.diagnostics()["divergences"]["chain 0"])
    return {name: values.detach().cpu().numpy() for name, values in samples.items()} | {"diverging": diverging}


@torch.no_grad()
def _replay(
    model: Callable[[], Any], samples: dict[str, Tensor], sites: Sequence[str], draws: int
) -> dict[str, Tensor]:
    """The values of `sites` at each draw. Pyro's `Predictive` would pad their shapes with the model's plates."""
    values: list[dict[str, Any]] = []
    for draw in range(draws):
        trace = poutine.trace(poutine.condition(model, {name: v[draw] for name, v in samples.items()})).get_trace()
        values.append({name: trace.nodes[name]["value"] for name in sites})
    return {name: torch.stack([value[name] for value in values]) for name in sites}
