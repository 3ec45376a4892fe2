"""DiCoM's two κ as tempering weights on the one consensus model."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from pyro import poutine
from pyro.distributions import Normal
from pyro.poutine.scale_messenger import ScaleMessenger
from torch import Tensor

from probdicom.consensus import programs
from probdicom.consensus.conditionals import log_marginal, posterior
from probdicom.consensus.potentials import Potential, is_gaussian, settle


def tempered(
    views: Tensor,
    scales: Tensor | float,
    y: Tensor,
    y_scale: Tensor | float = 0.0,
    *,
    kappa_div: float,
    kappa_csc: float,
    view_potential: Potential = Normal,
    label_potential: Potential = Normal,
    biases: Tensor | None = None,
    loadings: Tensor | None = None,
) -> None:
    """DiCoM's objective as a Pyro program, for your own `SVI` loop. NaN in `y` marks an unlabelled row.

    Σ_labelled [log p(y | f) + (1 − κ_div) log p(f)] + M κ_csc · labelled rows · mean_unlabelled[log p(f)]

    It has no latent site, so your guide need cover only your own: where `f_c` has no closed form, log p(f) is its
    ELBO on one draw. Hold the scales fixed while the views learn from these labels, or they collapse.
    """
    check_kappa_div(torch.tensor([kappa_div], device="cpu"))
    if not 0 <= kappa_csc < math.inf:
        raise ValueError(f"kappa_csc (κ_csc) must be finite and at least 0; got {kappa_csc:g}.")
    if y.shape != views.shape[:-1]:
        raise ValueError(f"Views {tuple(views.shape)} need y of shape {tuple(views.shape[:-1])}; got {tuple(y.shape)}.")
    labelled = (~y.isnan()).to(views)
    ratio = labelled.sum().clamp_min(1) / (1 - labelled).sum().clamp_min(1)
    weight = labelled * (1 - kappa_div) + (1 - labelled) * (views.shape[-1] * kappa_csc * ratio)
    form, drawn = TemperedConsensus(*settle(view_potential, label_potential, views)), {}
    if form.explicit:
        guide = posterior(views, scales, view_potential=form.view_potential, biases=biases, loadings=loadings)
        drawn["f_c"] = guide.rsample()
        with Temper(weight), programs.plates(views, latent=False):
            programs.factor("entropy", guide.entropy())
    with poutine.condition(data=drawn):
        form.model(
            Agreement(views, scales, weight, biases, loadings),
            Labels(views, scales, y.nan_to_num(), y_scale, labelled, biases, loadings),
        )


class Agreement(NamedTuple):
    """The views of all rows, and the weight of each row's log p(f)."""

    views: Tensor
    scales: Tensor | float
    weight: Tensor
    biases: Tensor | None = None
    loadings: Tensor | None = None


class Labels(NamedTuple):
    """The views and labels of the labelled rows, and the weight of their log p(y | f)."""

    views: Tensor
    scales: Tensor | float
    y: Tensor
    y_scale: Tensor | float
    weight: Tensor | float
    biases: Tensor | None = None
    loadings: Tensor | None = None


class Temper(ScaleMessenger):
    """`poutine.scale`, but a weight of zero is valid and switches the term off."""

    def __init__(self, weight: Tensor | float) -> None:
        super().__init__(1.0)
        self.scale = weight


@dataclass(frozen=True)
class TemperedConsensus:
    """A Pyro model and guide for p(f, y) = p(f) p(y | f), with the two factors weighted apart.

    The label is observed through its predictive and not through the tempered `f_c`, so that it keeps
    its full weight whatever κ_div is, and no guide can follow an outlying label.
    """

    view_potential: Potential = Normal
    label_potential: Potential = Normal
    force_explicit: bool = False

    @property
    def explicit(self) -> bool:
        """Whether `f_c` is sampled. By default it is integrated out wherever that has a closed form."""
        return self.force_explicit or not is_gaussian(self.view_potential)

    @property
    def potentials(self) -> dict[str, Any]:
        return {"view_potential": self.view_potential, "label_potential": self.label_potential}

    def model(self, agreement: Agreement, labels: Labels) -> None:
        views, scales, weight, biases, loadings = agreement
        with Temper(weight):
            if self.explicit:
                with poutine.block(hide=["y"]):  # which `Predictive` would have it draw, beside the label below
                    programs.model(views, scales, view_potential=self.view_potential, biases=biases, loadings=loadings)
            else:
                with programs.plates(views, latent=False):
                    programs.factor("views", log_marginal(views, scales, biases=biases, loadings=loadings))
        views, scales, y, y_scale, label_weight, biases, loadings = labels
        if y.numel():
            with Temper(label_weight):
                programs.label_given_views(
                    views, scales, y, y_scale, biases=biases, loadings=loadings, **self.potentials
                )

    def guide(self, agreement: Agreement, labels: Labels) -> None:
        views, scales, weight, biases, loadings = agreement
        if self.explicit:
            with Temper(weight):
                programs.guide(views, scales, view_potential=self.view_potential, biases=biases, loadings=loadings)


def check_kappa_div(values: Tensor) -> None:
    valid = (values >= 0) & (values <= 1)
    if not valid.all():
        raise ValueError(
            f"kappa_div (κ_div) must lie between 0 and 1; got {values[~valid][0]:g}. "
            "Above 1 the loss is unbounded below."
        )
