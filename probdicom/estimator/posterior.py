"""The posterior of a fitted model's prior, by NUTS, for ArviZ."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import LogNormal
from pyro.infer import MCMC, NUTS
from torch import Tensor
from tqdm.auto import tqdm

from probdicom.checks._arviz import from_groups
from probdicom.consensus import Prior
from probdicom.consensus.label import Censored
from probdicom.estimator.joining import Observed
from probdicom.estimator.model import Model
from probdicom.training.prior_fit import FittedPrior, PriorModel, latent_sites
from probdicom.training.scope import isolated_pyro, seeded

_MAX_WARMUP = 100


@dataclass(frozen=True, kw_only=True)
class _WithSpread(Prior):
    """A prior without sites leaves only its calibration to be unsure of."""

    fixed: Prior

    def scales(self, x: Tensor, n_views: int) -> tuple[Tensor, Tensor]:
        spread = pyro.sample("spread", LogNormal(x.new_tensor(-1.0), 1.5))
        scales, y_scale = self.fixed.scales(x, n_views)
        return spread * scales, spread * y_scale

    def biases(self, x: Tensor, n_views: int) -> Tensor | None:
        return self.fixed.biases(x, n_views)

    def loadings(self, x: Tensor, n_views: int) -> Tensor | None:
        return self.fixed.loadings(x, n_views)


@torch.inference_mode(False)
def to_arviz(model: Model, several: bool, draws: int, chains: int, seed: int, verbose: bool) -> Any:
    """With `several` targets, each variable's last axis counts them."""
    if model.held_out is None:
        raise ValueError("This model was saved in format 1, without its held-out readings. Fit it again.")
    (loc, scale), written, sampled = model.views.units, model.written(model.residuals.rows), []
    z = (model.linked(written.y) - loc) / scale
    bar = tqdm(
        total=len(loc) * chains * (min(draws, _MAX_WARMUP) + draws), desc="sampling", leave=False, disable=not verbose
    )
    with bar, seeded(seed), isolated_pyro(), torch.device("cpu"), torch.enable_grad():
        for target, (consensus, readings) in enumerate(model.by_target(model.held_out)):
            y, side, link = written.y[:, target], written.side[:, target], model.link(target)
            own = consensus.model(readings, Observed(z[:, target], side, model.residuals.sample_weight))
            if not consensus.fitted.values:
                potentials = {"view_potential": own.prior.view_potential, "label_potential": own.prior.label_potential}
                own = replace(own, prior=_WithSpread(fixed=own.prior, **potentials))
            groups = _sample(own, draws, chains, bar)
            groups["log_likelihood"]["y"] += np.log(link.slope(y) / scale[target]) * (side == 0)
            groups["posterior_predictive"]["y"] = link.undo(
                loc[target] + scale[target] * groups["posterior_predictive"]["y"]
            )
            sampled.append(groups | {"observed_data": {"y": y}})

    joined = sampled[0]
    if several:
        joined = {g: {name: np.stack([own[g][name] for own in sampled], -1) for name in joined[g]} for g in joined}
        joined["sample_stats"]["diverging"] = np.asarray(joined["sample_stats"]["diverging"].any(-1))
    return from_groups(joined, dims={"y": ["row", "target"][: 1 + several]}, coords={"row": model.residuals.rows})


def _sample(model: PriorModel, draws: int, chains: int, bar: tqdm) -> dict[str, dict[str, np.ndarray]]:
    n_views = model.views.shape[1]
    sites = latent_sites(model.prior, model.x, n_views)
    mode = sites.mode(model.log_joint, len(model.y)).vector
    # In the units of the Laplace approximation the posterior is nearly round, so a short warm-up will do.
    curvatures, axes = torch.linalg.eigh(
        torch.autograd.functional.hessian(lambda at: sites.energy(model.log_joint, at), mode)
    )
    axes = axes * curvatures.abs().clamp_min(0.1).rsqrt()
    kernel = NUTS(potential_fn=lambda at: sites.energy(model.log_joint, mode + axes @ at["z"]), max_tree_depth=7)

    values, diverging = [], []
    for _ in range(chains):
        start = {"z": torch.randn_like(mode)}
        mcmc = MCMC(
            kernel, draws, min(draws, _MAX_WARMUP), start, hook_fn=lambda *_: bar.update(), disable_progbar=True
        )
        mcmc.run()
        values += [sites.values(mode + axes @ z)[0] for z in mcmc.get_samples()["z"].detach()]
        diverging.append(np.isin(np.arange(draws), mcmc.diagnostics()["divergences"]["chain 0"]))

    def by_chain(tensors: list[Tensor]) -> np.ndarray:
        return torch.stack(tensors).unflatten(0, (chains, draws)).numpy()

    fits = [FittedPrior(model.prior, n_views, drawn) for drawn in values]
    labels: list[Any] = [fit.predictive(model.views, model.x) for fit in fits]
    if model.side is not None:
        centres = [fit.posterior(model.views, model.x).loc for fit in fits]
        labels = [Censored(label, centre, model.side) for label, centre in zip(labels, centres, strict=True)]
    return {
        "posterior": {name: by_chain([drawn[name] for drawn in values]) for name in values[0]},
        "sample_stats": {"diverging": np.stack(diverging)},
        "log_likelihood": {"y": by_chain([label.log_prob(model.y) for label in labels])},
        "posterior_predictive": {"y": by_chain([label.sample() for label in labels])},
    }
