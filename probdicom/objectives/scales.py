"""Fitting a prior's scales to views that are held fixed."""

from dataclasses import dataclass

import torch
from pyro import poutine
from pyro.distributions import MixtureSameFamily, Normal
from pyro.infer import Trace_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_median
from torch import Tensor, nn

from probdicom import consensus
from probdicom.consensus import Prior
from probdicom.objectives.tempering import Agreement, Labels, TemperedConsensus, check_kappa_div
from probdicom.training.scope import isolated_pyro, seeded
from probdicom.training.trainer import train

_STEPS_PER_EPOCH, _EPOCHS, _LEARNING_RATE = 50, 12, 0.05


@dataclass(frozen=True)
class FittedPrior:
    """A prior with its latent sites set to `values`, their posterior medians."""

    prior: Prior
    n_views: int
    values: dict[str, Tensor]

    def scales(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The views' scales (rows, M) and the label's (rows,) at the inputs `x` (rows, inputs)."""
        with poutine.block(), poutine.condition(data=self.values):
            scales, y_scale = self.prior.scales(x, self.n_views)
        return scales.expand(len(x), self.n_views), y_scale.expand(len(x))

    def posterior(self, views: Tensor, x: Tensor | None = None) -> Normal:
        """The consensus of `views` (rows, M)."""
        scales, _ = self.scales(_inputs(views, x))
        return consensus.posterior(views, scales, view_potential=self.prior.view_potential)

    def predictive(self, views: Tensor, x: Tensor | None = None) -> Normal | MixtureSameFamily:
        """The distribution of a new label, given `views` (rows, M)."""
        return consensus.predictive(
            views,
            *self.scales(_inputs(views, x)),
            view_potential=self.prior.view_potential,
            label_potential=self.prior.label_potential,
        )


def fit_prior(
    prior: Prior,
    views: Tensor,
    y: Tensor,
    x: Tensor | None = None,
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
    x = _inputs(views, x)
    if views.ndim != 2 or y.shape != views.shape[:1] or x.ndim != 2 or len(x) != len(views):
        raise ValueError(
            "Expected views (rows, M), y (rows,) and x (rows, inputs); "
            f"got {tuple(views.shape)}, {tuple(y.shape)} and {tuple(x.shape)}."
        )
    if not (views.isfinite().all() and x.isfinite().all()) or y.isinf().any():
        raise ValueError("views, x and y must be finite, apart from NaN in y for an unlabelled row.")
    check_kappa_div(torch.tensor([kappa_div], device="cpu"))

    with seeded(seed, views.device), isolated_pyro(), torch.enable_grad():
        if not poutine.trace(prior.scales).get_trace(x, views.shape[1]).stochastic_nodes:
            return FittedPrior(prior, views.shape[1], {})
        objective = ScaleObjective(prior, views.detach(), y.to(views), x, kappa_div)
        optimizer = torch.optim.Adam(objective.parameters(), _LEARNING_RATE, betas=(0.9, 0.99))
        train(
            objective,
            range(_STEPS_PER_EPOCH),
            None,
            optimizer,
            max_epochs=_EPOCHS,
            scheduler=torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _EPOCHS * _STEPS_PER_EPOCH),
            progress="scales" if verbose else None,
        )
        medians = objective.latents.median(x, views.shape[1])
    return FittedPrior(prior, views.shape[1], {name: value.detach() for name, value in medians.items()})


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
        scales, y_scale = scales.expand_as(self.views), y_scale.expand_as(self.y)
        return (
            Agreement(self.views, scales, self.weight),
            Labels(self.views[rows], scales[rows], self.y[rows], y_scale[rows], 1.0),
        )


def _inputs(views: Tensor, x: Tensor | None) -> Tensor:
    return views.new_empty(len(views), 0) if x is None else x.to(views)
