"""What the model implies for the views, the consensus and the label.

Everywhere, `views` has the M views on its last axis, and `scales` holds their standard deviations
(not variances) and broadcasts against it. The views read `f_c` as

    f ~ N(f_c + biases, Σ),  Σ = diag(scales²) + loadings loadingsᵀ,

where `biases` (..., M) and `loadings` (..., M, K) are zero unless given. A view that is NaN, or whose scale is
infinite, is missing from its row.
"""

import math

import pyro
import torch
from pyro.distributions import Categorical, MixtureSameFamily, Normal
from torch import Tensor

from probdicom.consensus.potentials import (
    Observed,
    Potential,
    combine,
    is_gaussian,
    precision_weighted,
    require_settled,
)


def log_marginal(
    views: Tensor, scales: Tensor | float, *, biases: Tensor | None = None, loadings: Tensor | None = None
) -> Tensor:
    """log p(f), with `f_c` integrated out of Gaussian potentials: the paper's result I, normalised.

    log p(f) = −½ rᵀ Σ⁻¹ r − ½ log |2π Σ| + ½ log 2π v,  r = f − biases − μ

    Shapes: (..., M) -> (...).
    """
    views, scales = present(views, scales, biases)
    loc, variance = precision_weighted(views, precisions(scales, loadings))
    residuals = views - loc[..., None]
    each = torch.where(scales.isinf(), 0, scales.log() + 0.5 * math.log(math.tau))
    normaliser = 0.5 * (math.tau * variance).log() - each.sum(-1)
    log_density = (residuals.square() * (-0.5 * scales**-2)).sum(-1) + normaliser
    if loadings is None:
        return log_density
    shared, half_log_determinant = _woodbury(scales, loadings)
    return log_density + 0.5 * (shared * residuals[..., None, :]).sum(-1).square().sum(-1) - half_log_determinant


def posterior(
    views: Tensor,
    scales: Tensor | float,
    *,
    view_potential: Potential = Normal,
    biases: Tensor | None = None,
    loadings: Tensor | None = None,
) -> Normal:
    """f_c | f ~ N(μ, v), with v = 1 / 1ᵀ Σ⁻¹ 1 and μ = v 1ᵀ Σ⁻¹ (f − biases): the paper's result II.

    For a potential other than the Gaussian this is a Gaussian approximation. Shapes: (..., M) -> (...).
    """
    return combine([independent_readings(views, scales, view_potential, biases, loadings)])


def predictive(
    views: Tensor,
    scales: Tensor | float,
    y_scale: Tensor | float = 0.0,
    *,
    view_potential: Potential = Normal,
    label_potential: Potential = Normal,
    biases: Tensor | None = None,
    loadings: Tensor | None = None,
) -> Normal | MixtureSameFamily:
    """y | f ~ N(μ, v + σ_y²): a new label, which is less certain than the consensus. Shapes: (..., M) -> (...).

    A label potential other than the Gaussian needs a `y_scale` of 0.2 √v or more for an accurate density.
    """
    if not is_gaussian(label_potential) and not isinstance(y_scale, Tensor) and y_scale == 0:
        raise ValueError("A label potential other than the Gaussian needs a positive y_scale.")
    f_c = posterior(views, scales, view_potential=view_potential, biases=biases, loadings=loadings)
    require_settled(label_potential, f_c.scale)
    return read_label(f_c, y_scale, label_potential)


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


def independent_readings(
    views: Tensor, scales: Tensor | float, potential: Potential, biases: Tensor | None, loadings: Tensor | None
) -> Observed:
    """Unbiased, independent readings that say of `f_c` what the views do. Correlated views amount to one."""
    views, scales = present(views, scales, biases)
    require_settled(potential, scales)
    if loadings is None:
        return views, scales, potential
    check_correlated(potential)
    loc, variance = precision_weighted(views, precisions(scales, loadings))
    return loc[..., None], variance.sqrt()[..., None], Normal


def precisions(scales: Tensor, loadings: Tensor | None = None) -> Tensor:
    """Σ⁻¹ 1, to which the views' weights are proportional. Errors that are shared can make one negative."""
    if loadings is None:
        return scales**-2
    shared, _ = _woodbury(scales, loadings)
    return scales**-2 - (shared * shared.sum(-1, keepdim=True)).sum(-2)


def _woodbury(scales: Tensor, loadings: Tensor) -> tuple[Tensor, Tensor]:
    """S, (..., K, M), with Σ⁻¹ = diag(σ⁻²) − Sᵀ S; and ½ log |Σ| − Σ log σ. A missing view drops out of both."""
    loadings = view_loadings(scales, loadings)
    weighted = loadings.mT * scales[..., None, :] ** -2
    identity = torch.eye(loadings.shape[-1], dtype=scales.dtype, device=scales.device)
    root = torch.linalg.cholesky_ex(identity + weighted @ loadings).L  # `cholesky` would wait for the device
    return torch.linalg.solve_triangular(root, weighted, upper=False), root.diagonal(0, -2, -1).log().sum(-1)


def check_correlated(view_potential: Potential) -> None:
    if not is_gaussian(view_potential):
        raise ValueError("Correlated errors (loadings) need the Gaussian view potential.")


def present(views: Tensor, scales: Tensor | float, biases: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The views less their biases, and their scales. A NaN becomes a zero of infinite scale."""
    scales, missing = view_scales(views, scales), views.isnan()
    views, scales = views.masked_fill(missing, 0.0), torch.where(missing, torch.inf, scales)
    if pyro.settings.get("validate_distributions_pyro") and scales.isinf().all(-1).any():
        raise ValueError("Every view is missing from some row, which leaves nothing to read its consensus from.")
    return views if biases is None else views - like(views, biases), scales


def view_loadings(views: Tensor, loadings: Tensor) -> Tensor:
    loadings = like(views, loadings)
    if loadings.shape[-2:-1] != views.shape[-1:]:
        raise ValueError(f"loadings must be (..., {views.shape[-1]} views, rank); got {tuple(loadings.shape)}.")
    return loadings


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
    if isinstance(value, int | float):
        return views.new_full((), value)  # filled on the device, where `as_tensor` would copy to it
    return torch.as_tensor(value, dtype=views.dtype, device=views.device)
