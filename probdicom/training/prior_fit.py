"""Fitting a prior's scales to views that are held fixed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.distributions import MixtureSameFamily, Normal
from pyro.infer import Trace_ELBO
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from tqdm.auto import tqdm

from probdicom import consensus
from probdicom.consensus import Prior
from probdicom.consensus.conditionals import like
from probdicom.consensus.potentials import is_gaussian
from probdicom.consensus.tempering import Agreement, Labels, TemperedConsensus, check_kappa_div
from probdicom.training.scope import isolated_pyro, seeded
from probdicom.training.unconstrained import Unconstrained, Values

Array = Tensor | np.ndarray


@dataclass(frozen=True)
class FittedPrior:
    """A prior with its latent sites set to `values`, their posterior mode."""

    prior: Prior
    n_views: int
    values: dict[str, Tensor]

    def scales(self, x: Array) -> tuple[Tensor, Tensor]:
        """The views' scales (rows, M) and the label's (rows,) at the inputs `x` (rows, inputs)."""
        x = _tensor(x)
        if x.ndim != 2:
            raise ValueError(f"Expected x (rows, inputs); got {tuple(x.shape)}.")
        values = {name: like(x, value) for name, value in self.values.items()}
        with poutine.block(), poutine.condition(data=values):
            scales, y_scale = self.prior.scales(x, self.n_views)
        return like(x, scales).expand(len(x), self.n_views), like(x, y_scale).expand(len(x))

    def posterior(self, views: Array, x: Array | None = None) -> Normal:
        """The consensus of `views` (rows, M)."""
        views, x = _tensors(views, x)
        scales, _ = self.scales(x)
        return consensus.posterior(views, scales, view_potential=self.prior.view_potential)

    def predictive(self, views: Array, x: Array | None = None) -> Normal | MixtureSameFamily:
        """The distribution of a new label, given `views` (rows, M)."""
        views, x = _tensors(views, x)
        return consensus.predictive(
            views,
            *self.scales(x),
            view_potential=self.prior.view_potential,
            label_potential=self.prior.label_potential,
        )


def fit_prior(
    prior: Prior,
    views: Array,
    y: Array,
    x: Array | None = None,
    *,
    kappa_div: float = 0.0,
    seed: int = 0,
    verbose: bool = False,
) -> FittedPrior:
    """Infer the scales of `prior` from `views` (rows, M), labels `y` (rows,) and inputs `x` (rows, inputs).

    NaN in `y` marks an unlabelled row. The views must not have been trained on these labels.
    `kappa_div=0` believes the model, in which views that agree are accurate. Views that share errors
    call for `kappa_div=1`, which judges them by the labels alone.
    """
    views, x = _tensors(views, x)
    y = torch.as_tensor(y, dtype=views.dtype, device=views.device)
    if y.shape != views.shape[:1]:
        raise ValueError(f"Expected views (rows, M) and y (rows,); got {tuple(views.shape)} and {tuple(y.shape)}.")
    if not (views.isfinite().all() and x.isfinite().all()) or y.isinf().any():
        raise ValueError("views, x and y must be finite, apart from NaN in y for an unlabelled row.")
    check_kappa_div(torch.tensor([kappa_div], device="cpu"))

    sites = latent_sites(prior, x, views.shape[1])
    with tqdm(desc="scales", unit="step", delay=2, leave=False, disable=not verbose) as bar:
        return most_probable(PriorModel(prior, views.detach(), y, x, kappa_div, seed), sites, bar.update)


@dataclass(frozen=True)
class PriorModel:
    """The consensus model of fixed `views`, with the scales that `prior` draws."""

    prior: Prior
    views: Tensor
    y: Tensor
    x: Tensor
    kappa_div: float = 1.0
    seed: int = 0

    def log_joint(self, values: Values) -> Tensor:
        """Of the sites' `values` and the data. Where `f_c` is sampled it is the ELBO, always of the same draw."""
        with poutine.trace() as tracer, poutine.condition(data=values):
            scales, y_scale = self.prior.scales(self.x, self.views.shape[1])
        scales, y_scale = like(self.views, scales).expand_as(self.views), like(self.views, y_scale).expand_as(self.y)
        tempered, labelled = TemperedConsensus(self.prior.view_potential, self.prior.label_potential), ~self.y.isnan()
        if self.kappa_div == 1 and labelled.all():  # agreement has no weight
            label = consensus.predictive(self.views, scales, y_scale, **tempered.potentials)
            return tracer.trace.log_prob_sum() + label.log_prob(self.y).sum()
        agreement = Agreement(self.views, scales, 1 - self.kappa_div * labelled.to(self.views))
        labels = Labels(self.views[labelled], scales[labelled], self.y[labelled], y_scale[labelled], 1.0)
        with seeded(self.seed, self.views.device):
            loss = Trace_ELBO().differentiable_loss(tempered.model, tempered.guide, agreement, labels)
        return tracer.trace.log_prob_sum() - loss


def most_probable(model: PriorModel, sites: Unconstrained, advance: Callable[[], Any] = lambda: None) -> FittedPrior:
    """The prior at the mode of its `sites`. `advance` is called at each step."""

    def log_joint(values: Values) -> Tensor:
        advance()
        return model.log_joint(values)

    with isolated_pyro():
        values = sites.values(sites.mode(log_joint, len(model.y)))[0] if sites.transforms else {}
    return FittedPrior(model.prior, model.views.shape[1], values)


def latent_sites(prior: Prior, x: Tensor, n_views: int) -> Unconstrained:
    """The prior's latent sites. On the way, a few draws show whether it keeps the contract."""
    name = f"{type(prior).__name__}.scales"
    with seeded(0, x.device), pyro.get_param_store().scope():
        traces = [poutine.trace(prior.scales).get_trace(x, n_views) for _ in range(20)]
    for trace in traces:
        if trace.param_nodes:
            raise ValueError(f"{name} has the parameter {trace.param_nodes[0]!r}. Give it a prior, with pyro.sample.")
        returned: Any = trace.nodes["_RETURN"]["value"]
        try:
            scales, y_scale = (like(x, part) for part in returned)
            scales.expand(len(x), n_views), y_scale.expand(len(x))
        except (RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"{name} must return scales that broadcast to (rows, M) and to (rows,).") from error
        if (scales <= 0).any() or (y_scale < 0).any():
            raise ValueError(f"{name} must return positive scales, whatever it draws.")
        if not (is_gaussian(prior.label_potential) or y_scale.all()):
            raise ValueError(f"{name} must return a positive y_scale, since the label's potential is not Gaussian.")
    names = [name for name, _ in traces[0].iter_stochastic_nodes() if not site_is_subsample(traces[0].nodes[name])]
    return Unconstrained([trace.nodes for trace in traces], names)


def _tensors(views: Array, x: Array | None) -> tuple[Tensor, Tensor]:
    views = _tensor(views)
    x = like(views, views.new_empty(len(views), 0) if x is None else _tensor(x))
    if views.ndim != 2 or x.ndim != 2 or len(x) != len(views):
        raise ValueError(
            f"Expected views (rows, M) and x (rows, inputs); got {tuple(views.shape)} and {tuple(x.shape)}."
        )
    return views, x


def _tensor(array: Array) -> Tensor:
    return array if isinstance(array, Tensor) else torch.tensor(np.asarray(array, dtype=float))
