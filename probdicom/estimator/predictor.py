"""Trained views and fitted scales, which together predict a label and its spread."""

import math
from dataclasses import dataclass, replace

import torch
from pyro.distributions import Normal
from torch import Tensor, nn

from probdicom import consensus
from probdicom.consensus import Prior
from probdicom.consensus.conditionals import read_label
from probdicom.training.batches import Batch
from probdicom.training.prior_fit import FittedPrior, fit_prior
from probdicom.training.scope import seeded
from probdicom.views.neural.bayesian import BayesianNetwork
from probdicom.views.neural.draws import over_draws

_DRAWS = 64


@dataclass(frozen=True)
class Predictor:
    """Works in standardised units, on the CPU, so that a pickle opens wherever it was trained."""

    views: nn.Module
    prior: FittedPrior
    spread: Tensor  # (outputs,): the factor on the prior's scales that the held-out labels call for
    seed: int

    @classmethod
    def calibrated(cls, views: nn.Module, prior: Prior, held_out: Batch, seed: int, verbose: bool) -> "Predictor":
        """Fit the scales on labels that the views were not trained on: on their own, the scales would collapse."""
        views = views.cpu().eval()
        x, y = held_out.x.cpu(), held_out.y.cpu()
        with seeded(seed):
            readings, _ = over_draws(lambda: views(x)[0], _draws(views))  # (rows, outputs, M)
        # Networks trained on the same labels share errors, so their agreement must not count as accuracy.
        fitted = fit_prior(
            prior,
            readings.flatten(0, 1),
            y.flatten(),
            x.repeat_interleave(y.shape[1], dim=0),
            kappa_div=1.0,
            seed=seed,
            verbose=verbose,
        )
        predictor = cls(views, fitted, y.new_ones(y.shape[1]), seed)
        parts = predictor._parts(x)
        factors = torch.logspace(-3, 2, 251, dtype=y.dtype, device="cpu")
        log_density = torch.stack([predictor._label(*parts, factor).log_prob(y).mean(0) for factor in factors])
        # A scale known from only n residuals makes the label Student-t, with n / (n − 2) times the variance.
        return replace(predictor, spread=factors[log_density.argmax(0)] * math.sqrt(len(y) / (len(y) - 2)))

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A new label's mean and standard deviation. Shapes: (rows, inputs) -> (rows, outputs), twice."""
        parts = self._parts(x)
        return parts[0], self._label(*parts, self.spread).stddev

    def _parts(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The consensus μ, its variance over weight draws, its variance v given the weights, and σ_y."""
        scales, y_scale = self.prior.scales(x)

        def draw() -> Tensor:
            views = self.views(x)[0]
            if not views.isfinite().all():
                raise ValueError("The views gave a value that is not finite for these inputs.")
            f_c = consensus.posterior(views, scales[:, None], view_potential=self.prior.prior.view_potential)
            return torch.stack([f_c.loc, f_c.variance])

        with seeded(self.seed):  # the same draws for every row, whichever rows come with it
            (loc, variance), (draw_variance, _) = over_draws(draw, _draws(self.views))
        return loc, draw_variance, variance, y_scale[:, None]

    def _label(
        self, loc: Tensor, draw_variance: Tensor, variance: Tensor, y_scale: Tensor, factor: Tensor
    ) -> torch.distributions.Distribution:
        f_c = Normal(loc, (draw_variance + factor.square() * variance).sqrt())
        return read_label(f_c, factor * y_scale, self.prior.prior.label_potential)


def _draws(views: nn.Module) -> int:
    return _DRAWS if isinstance(views, BayesianNetwork) else 1
