"""What the model implies for the views, the consensus and the label.

Everywhere, `views` has the M views on its last axis, and `scales` holds their standard deviations
(not variances) and broadcasts against it.
"""

import math

import pyro
import torch
from pyro.distributions import Categorical, MixtureSameFamily, Normal
from torch import Tensor

from probdicom.consensus.potentials import Potential, combine, is_gaussian, precision_weighted


def log_marginal(views: Tensor, scales: Tensor | float) -> Tensor:
    """log p(f), with `f_c` integrated out of Gaussian potentials: the paper's result I, normalised.

    log p(f) = −½ Σ (f_m − μ)² / σ_m² − Σ log σ_m + ½ log v − (M − 1)/2 · log 2π

    A view of infinite scale is not counted. Shapes: (..., M) -> (...).
    """
    scales = view_scales(views, scales)
    precisions = scales**-2
    loc, variance = precision_weighted(views, precisions)
    each = torch.where(scales.isinf(), 0, scales.log() + 0.5 * math.log(math.tau))
    normaliser = 0.5 * (math.tau * variance).log() - each.sum(-1)
    return ((views - loc[..., None]).square() * (-0.5 * precisions)).sum(-1) + normaliser


def posterior(views: Tensor, scales: Tensor | float, *, view_potential: Potential = Normal) -> Normal:
    """f_c | f ~ N(μ, v), with v = 1 / Σ σ_m⁻² and μ = v Σ f_m / σ_m²: the paper's result II.

    For a potential other than the Gaussian this is a Gaussian approximation. Shapes: (..., M) -> (...).
    """
    return combine([(views, view_scales(views, scales), view_potential)])


def predictive(
    views: Tensor,
    scales: Tensor | float,
    y_scale: Tensor | float = 0.0,
    *,
    view_potential: Potential = Normal,
    label_potential: Potential = Normal,
) -> Normal | MixtureSameFamily:
    """y | f ~ N(μ, v + σ_y²): a new label, which is less certain than the consensus. Shapes: (..., M) -> (...).

    A label potential other than the Gaussian needs a `y_scale` of 0.2 √v or more for an accurate density.
    """
    if not is_gaussian(label_potential) and not isinstance(y_scale, Tensor) and y_scale == 0:
        raise ValueError("A label potential other than the Gaussian needs a positive y_scale.")
    return read_label(posterior(views, scales, view_potential=view_potential), y_scale, label_potential)


def read_label(f_c: Normal, y_scale: Tensor | float, potential: Potential) -> Normal | MixtureSameFamily:
    """∫ p(y | f_c) N(f_c) df_c, by the trapezoid rule where it has no closed form.

    The rule's steps are 0.2 deviations of `f_c`, so it needs a `y_scale` of at least that size.
    """
    if is_gaussian(potential):
        return Normal(f_c.loc, (f_c.scale.square() + y_scale**2).sqrt())
    z = torch.linspace(-5, 5, 51, dtype=f_c.loc.dtype, device=f_c.loc.device)
    nodes = f_c.loc[..., None] + f_c.scale[..., None] * z
    readings = potential(nodes, like(nodes, y_scale)[..., None])
    return MixtureSameFamily(Categorical(logits=-0.5 * z.square()).expand(readings.batch_shape[:-1]), readings)


def view_scales(views: Tensor, scales: Tensor | float) -> Tensor:
    """`scales` as a tensor with one entry per view on its last axis."""
    scales = like(views, scales)
    if views.ndim == 0 or scales.shape[-1:] not in ((), (1,), views.shape[-1:]):
        raise ValueError(
            f"Scales of shape {tuple(scales.shape)} do not match views of shape {tuple(views.shape)}: "
            "the last axis holds the views."
        )
    if pyro.settings.get("validate_distributions_pyro") and not (scales > 0).all():
        raise ValueError("The views' scales must be positive.")
    return scales.expand(*scales.shape[:-1], views.shape[-1])


def like(views: Tensor, value: Tensor | float) -> Tensor:
    """`value` with the dtype and device of `views`."""
    if not (isinstance(views, Tensor) and views.is_floating_point()):
        got = views.dtype if isinstance(views, Tensor) else type(views).__name__
        raise TypeError(f"views must be a floating-point tensor; got {got}.")
    return torch.as_tensor(value, dtype=views.dtype, device=views.device)
