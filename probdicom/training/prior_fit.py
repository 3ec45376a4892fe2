"""Fitting a prior's scales to views that are held fixed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.distributions import MixtureSameFamily, Normal
from pyro.infer import Trace_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_median
from torch import Tensor, nn

from probdicom import consensus
from probdicom.consensus import Prior
from probdicom.consensus.conditionals import like
from probdicom.consensus.potentials import is_gaussian
from probdicom.consensus.tempering import Agreement, Labels, TemperedConsensus, check_kappa_div
from probdicom.training.scope import isolated_pyro, seeded
from probdicom.training.trainer import train

Array = Tensor | np.ndarray

_STEPS_PER_EPOCH, _EPOCHS, _LEARNING_RATE = 50, 12, 0.05
_MAX_GRAD_NORM = 5.0  # or the huge first gradients of a scale that starts too small would stall Adam


@dataclass(frozen=True)
class FittedPrior:
    """A prior with its latent sites set to `values`, their posterior medians."""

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

    with seeded(seed, views.device), isolated_pyro(), torch.enable_grad():
        if not latent_sites(prior, x, views.shape[1]):
            return FittedPrior(prior, views.shape[1], {})
        objective = ScaleObjective(prior, views.detach(), y, x, kappa_div)
        optimizer = torch.optim.Adam(objective.parameters(), _LEARNING_RATE, betas=(0.9, 0.99))
        train(
            objective,
            range(_STEPS_PER_EPOCH),
            None,
            optimizer,
            max_epochs=_EPOCHS,
            max_grad_norm=_MAX_GRAD_NORM,
            scheduler=torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _EPOCHS * _STEPS_PER_EPOCH),
            progress="scales" if verbose else None,
        )
        medians = objective.latents.median(x, views.shape[1])
    return FittedPrior(prior, views.shape[1], {name: value.detach() for name, value in medians.items()})


def latent_sites(prior: Prior, x: Tensor, n_views: int) -> list[str]:
    """The names of the prior's latent sites. On the way, a few draws show whether it keeps the contract."""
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
    return traces[0].stochastic_nodes


class ScaleObjective(nn.Module):
    """The negative ELBO, per row, of the prior's latent sites under the consensus model."""

    def __init__(self, prior: Prior, views: Tensor, y: Tensor, x: Tensor, kappa_div: float) -> None:
        super().__init__()
        self.prior, self.views, self.y, self.x = prior, views, y, x
        self.labelled = ~y.isnan()
        self.weight = 1 - kappa_div * self.labelled.to(views)
        self.consensus = TemperedConsensus(prior.view_potential, prior.label_potential)
        self.latents = AutoNormal(prior.scales, init_loc_fn=init_to_median, init_scale=0.03)
        self.latents(x, views.shape[1])  # creates the parameters, before an optimiser looks for them

    def forward(self, _step: int) -> Tensor:
        return Trace_ELBO().differentiable_loss(self.model, self.guide)[None] / len(self.views)

    def model(self) -> None:
        self.consensus.model(*self._read(*self.prior.scales(self.x, self.views.shape[1])))

    def guide(self) -> None:
        n_views = self.views.shape[1]
        drawn = FittedPrior(self.prior, n_views, self.latents(self.x, n_views))
        self.consensus.guide(*self._read(*drawn.scales(self.x)))

    def _read(self, scales: Tensor, y_scale: Tensor) -> tuple[Agreement, Labels]:
        rows = self.labelled
        scales, y_scale = like(self.x, scales).expand_as(self.views), like(self.x, y_scale).expand_as(self.y)
        return (
            Agreement(self.views, scales, self.weight),
            Labels(self.views[rows], scales[rows], self.y[rows], y_scale[rows], 1.0),
        )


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
