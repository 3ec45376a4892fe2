"""One target's consensus: a prior fitted to held-out readings, and the label's distribution that it gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from pyro.distributions import Normal
from scipy.optimize import minimize_scalar
from scipy.special import ndtr
from torch import Tensor
from torch.distributions import Distribution

from probdicom.consensus import Prior
from probdicom.consensus.conditionals import precisions, read_label
from probdicom.consensus.label import censored
from probdicom.consensus.potentials import moment
from probdicom.consensus.priors import SharedErrors
from probdicom.estimator.cues import Cues
from probdicom.estimator.held_out import SCORES
from probdicom.training.prior_fit import FittedPrior, PriorModel, consensus_of, latent_sites, most_probable
from probdicom.training.scope import seeded
from probdicom.views.readings import Readings

_MAX_INFLATION = 1.3


class Label(NamedTuple):
    """A label's distribution before calibration. If it has no moments, its centre and width stand in for them."""

    mean: Tensor
    stddev: Tensor
    distribution: Distribution

    def lean(self) -> np.ndarray | None:
        """The standardised errors that are as rare as `SCORES` are under a Gaussian; None if it is symmetric."""
        below, above = (self.distribution.log_prob(self.mean + sign * self.stddev) for sign in (-1, 1))
        if isinstance(self.distribution, Normal) or torch.allclose(below, above, atol=1e-3):
            return None
        with seeded(0):
            draws = self.distribution.sample(torch.Size([math.ceil(100_000 / len(self.mean))]))
        return np.quantile(((draws - self.mean) / self.stddev).numpy(), ndtr(SCORES))


class Observed(NamedTuple):
    """Held-out labels, each (rows,). A censored one is its limit."""

    y: np.ndarray
    side: np.ndarray | None = None
    weight: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Observed":
        return Observed(self.y[rows], *(None if part is None else part[rows] for part in self[1:]))

    def tensors(self) -> tuple[Tensor, Tensor | None, Tensor | float]:
        side = None if self.side is None or not self.side.any() else torch.from_numpy(self.side).double()
        return torch.from_numpy(self.y), side, 1.0 if self.weight is None else torch.from_numpy(self.weight)

    def errors(self, views: np.ndarray) -> np.ndarray:
        """Of readings (rows, M), weighted for squaring. One on the right side of a limit has none."""
        errors = views - self.y[:, None]
        errors = errors if self.side is None else np.where(self.side[:, None] * errors > 0, 0.0, errors)
        return errors if self.weight is None else errors * np.sqrt(self.weight)[:, None]


class _Parts(NamedTuple):
    """Of a label's distribution, each (rows,)."""

    loc: Tensor  # the consensus μ
    draw_variance: Tensor  # of μ, over the draws of Bayesian views
    variance: Tensor  # v
    y_scale: Tensor


@dataclass(frozen=True)
class Consensus:
    """Works in standardised units."""

    fitted: FittedPrior
    cues: Cues | None = None  # what the prior reads, if not the inputs
    spread: float = 1.0  # the factor on the prior's scales that labels which it had not seen call for

    @classmethod
    def fit(
        cls,
        prior: Prior,
        held_out: Readings,
        observed: Observed | np.ndarray,
        fold: np.ndarray,
        advance: Callable[[], Any] = lambda: None,
        general: int | None = None,
    ) -> tuple["Consensus", Label]:
        """The consensus, and the distribution of each label under a prior that was fitted to the other folds.

        The views must not have seen these labels, or the scales collapse. They are judged by the labels alone, at
        κ_div = 1: views that learned from the same labels share errors, so their agreement is no accuracy.
        """
        observed = observed if isinstance(observed, Observed) else Observed(observed)
        n_views, count, misses = held_out.views.shape[-1], len(fold), observed.errors(held_out.views.mean(0))
        cues = Cues.of(held_out, misses) if isinstance(prior, SharedErrors) else None
        blank = cls(FittedPrior(prior, n_views, {}), cues)
        sites = latent_sites(prior, blank.inputs(held_out), n_views)

        def model(rows: np.ndarray) -> PriorModel:
            own, readings = prior, held_out.take(rows)
            if general and isinstance(prior, SharedErrors):
                # Where a later view beats all the general ones, their number alone must not win them weight.
                errors = np.ma.masked_invalid(np.square(misses[rows])).mean(0)
                own = replace(prior, as_one=general) if errors.argmin() >= general else prior
            return replace(blank, fitted=FittedPrior(own, n_views, {})).model(readings, observed.take(rows))

        fitted, mode = most_probable(model(np.full(count, True)), sites)
        whole = replace(blank, fitted=fitted)
        parts = torch.empty(len(_Parts._fields), count, dtype=torch.float64, device="cpu")
        for held in (fold == index for index in np.unique(fold)):
            advance()
            fitted, _ = most_probable(model(~held), sites, near=mode)
            parts[:, np.flatnonzero(held).tolist()] = torch.stack(
                replace(blank, fitted=fitted)._parts(held_out.take(held))
            )
        whole = replace(whole, spread=whole._likeliest_spread(_Parts(*parts), observed))
        return whole, whole._label(_Parts(*parts), whole.spread)

    def __call__(self, readings: Readings) -> Label:
        """That of a new label."""
        return self._label(self._parts(readings), self.spread)

    def inputs(self, readings: Readings) -> Tensor:
        """What the prior gets as `x`."""
        return torch.from_numpy(readings.x if self.cues is None else self.cues(readings))

    def model(self, readings: Readings, observed: Observed) -> PriorModel:
        views, (y, side, weight) = torch.from_numpy(readings.views.mean(0)), observed.tensors()
        return PriorModel(self.fitted.prior, views, y, self.inputs(readings), side=side, weight=weight)

    def scales(self, readings: Readings) -> tuple[Tensor, Tensor]:
        """σ_m, (rows, M), and σ_y, (rows,), before the factor `spread`."""
        scales, y_scale = self.fitted.scales(self.inputs(readings))
        return scales.double(), y_scale.double()

    def weights(self, readings: Readings) -> Tensor:
        """Each view's share of the consensus, (rows, M)."""
        assumed = self.fitted.assumptions(self.inputs(readings))
        shares = precisions(assumed["scales"].double(), assumed["loadings"])
        return shares / shares.sum(-1, keepdim=True)

    @property
    def has_variance(self) -> bool:
        one = torch.ones((), device="cpu")
        return bool(moment(self.fitted.potentials()[1](one, one), "variance", one).isfinite())

    def _parts(self, readings: Readings) -> _Parts:
        assumed = self.fitted.assumptions(self.inputs(readings))
        if self.cues is not None and (missing := np.isnan(readings.views[0])).any():
            relief = self.cues.relief(missing, assumed["scales"].double().numpy() ** -2)
            assumed["scales"] = assumed["scales"] * torch.from_numpy(relief)[:, None]
        f_c, y_scale = consensus_of(torch.from_numpy(readings.views), assumed), assumed["y_scale"].double()
        if readings.astray is not None and readings.astray.any():
            # Each view's error grows by that much, so those that stray least count for more.
            before = f_c.variance.mean(0)
            usual = self.spread**2 * (before + y_scale.square())
            growth = (1 + torch.from_numpy(readings.astray).square() / usual[:, None]).sqrt()
            assumed["scales"] = assumed["scales"] * growth
            if assumed["loadings"] is not None:
                assumed["loadings"] = assumed["loadings"] * growth[..., None]
            f_c = consensus_of(torch.from_numpy(readings.views), assumed)
            y_scale = y_scale * (f_c.variance.mean(0) / before).sqrt()
        draws = f_c.loc  # (draws, rows)
        return _Parts(draws.mean(0), draws.var(0, correction=int(len(draws) > 1)), f_c.variance.mean(0), y_scale)

    def _label(self, parts: _Parts, spread: float) -> Label:
        f_c = Normal(parts.loc, (parts.draw_variance + spread**2 * parts.variance).sqrt())
        label = read_label(f_c, spread * parts.y_scale, self.fitted.potentials()[1])
        variance = moment(label, "variance", parts.loc)
        width = variance.where(variance.isfinite(), f_c.variance + (spread * parts.y_scale) ** 2).sqrt()
        return Label(parts.loc, width, label)

    def _likeliest_spread(self, parts: _Parts, observed: Observed) -> float:
        y, side, weight = observed.tensors()

        def loss(log_spread: float) -> float:
            label = censored(self._label(parts, math.exp(log_spread)).distribution, parts.loc, side)
            return -(weight * label.log_prob(y)).mean().item()

        likeliest = math.exp(minimize_scalar(loss, bounds=(-7, 7), method="bounded").x)
        # One surprise in an easy row must not inflate every row.
        exact = weight * torch.ones_like(y) if side is None else weight * (side == 0)
        claimed, found = self._label(parts, likeliest).stddev.square(), (y - parts.loc).square()
        inflation = ((exact * claimed).mean() / (exact * found).mean()).sqrt().item()
        # A scale known from only n residuals makes the label Student-t, with n / (n − 2) times the variance.
        unsure = math.sqrt(len(y) / max(len(y) - 2, 1))
        cap = max(_MAX_INFLATION, unsure) / inflation if math.isfinite(inflation) else math.inf
        return likeliest * min(unsure, cap)
