"""The consensus model as Pyro programs.

All take the same arguments: `views` (..., M), their standard deviations `scales`, and for labelled
rows the label `y` (...) and its standard deviation `y_scale`. The potentials are isotropic, so every
leading axis is a plate: rows, the components of a vector label, and runs alike.
`conditionals` says what `biases`, `loadings` and a missing view mean.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar

import pyro
import torch
from pyro import poutine
from pyro.distributions import Independent, LowRankMultivariateNormal, MaskedDistribution, Normal, TorchDistribution
from pyro.poutine.runtime import get_plates
from torch import Tensor
from torch.distributions import constraints

from probdicom.consensus import conditionals
from probdicom.consensus.conditionals import like, log_marginal, predictive
from probdicom.consensus.potentials import Potential, combine, is_gaussian, require_settled, settle

_UNIT_DENSITY = (2 * torch.pi) ** -0.5  # the scale at which a Gaussian's density at its mean is 1


def model(
    views: Tensor,
    scales: Tensor | float,
    y: Tensor | None = None,
    y_scale: Tensor | float = 0.0,
    *,
    view_potential: Potential = Normal,
    label_potential: Potential = Normal,
    biases: Tensor | None = None,
    loadings: Tensor | None = None,
) -> Tensor:
    """The explicit form: a latent `f_c`, of which each view and the label are noisy readings.

    A label with `y_scale = 0`, the paper's case, is `f_c` itself. Under Pyro's `Predictive` it also draws
    `new_views`, and `y` if that is not given.
    """
    (filled, scales), y_scale = conditionals.present(views, scales), like(views, y_scale)
    view_potential, label_potential = settle(view_potential, label_potential, scales)
    label_is_exact = y is not None and not y_scale.any()
    if label_is_exact and not is_gaussian(label_potential):
        raise ValueError("A label potential other than the Gaussian needs a positive y_scale.")
    arguments = views, scales, y, y_scale, view_potential, label_potential, biases, loadings
    flat = _Flat(scales.shape[:-1], lambda: _conditional(*arguments))

    with plates(views, latent=True):
        f_c = pyro.sample("f_c", flat, obs=y if label_is_exact else None)
        loc = f_c[..., None] if biases is None else f_c[..., None] + like(views, biases)
        readings = _views_around(loc, scales, view_potential, loadings)
        pyro.sample("views", readings, obs=torch.where(scales.isinf(), loc, filled))
        if y is not None and not label_is_exact:
            pyro.sample("y", label_potential(f_c, y_scale), obs=y)
        if _predicting():
            pyro.deterministic("new_views", readings.sample().masked_fill(scales.isinf(), torch.nan), event_dim=1)
            if y is None and y_scale.any():
                pyro.sample("y", label_potential(f_c, y_scale))
            elif y is None:
                pyro.deterministic("y", f_c, event_dim=0)
    return f_c


def guide(
    views: Tensor,
    scales: Tensor | float,
    y: Tensor | None = None,
    y_scale: Tensor | float = 0.0,
    *,
    view_potential: Potential = Normal,
    label_potential: Potential = Normal,
    biases: Tensor | None = None,
    loadings: Tensor | None = None,
) -> None:
    """The conditional of `f_c` given all its readings, as the guide of `model`.

    With Gaussian potentials it is exact, and every single draw's ELBO is the log marginal.
    """
    y_scale = like(views, y_scale)
    if y is None or y_scale.any():
        conditional = _conditional(views, scales, y, y_scale, view_potential, label_potential, biases, loadings)
        with plates(views, latent=True):
            pyro.sample("f_c", conditional)


def collapsed(
    views: Tensor,
    scales: Tensor | float,
    y: Tensor | None = None,
    y_scale: Tensor | float = 0.0,
    *,
    biases: Tensor | None = None,
    loadings: Tensor | None = None,
) -> None:
    """The collapsed form: `model` with Gaussian potentials and `f_c` integrated out. It needs no guide."""
    with plates(views, latent=False):
        factor("views", log_marginal(views, scales, biases=biases, loadings=loadings))
        if y is not None or _predicting():
            pyro.sample("y", predictive(views, scales, y_scale, biases=biases, loadings=loadings), obs=y)


def label_given_views(
    views: Tensor, scales: Tensor | float, y: Tensor, y_scale: Tensor | float = 0.0, **assumed: Any
) -> None:
    """p(y | f) alone, which asks the consensus to be right and not the views to agree."""
    with plates(views, latent=False):
        pyro.sample("y", predictive(views, scales, y_scale, **assumed), obs=y)


def factor(name: str, log_density: Tensor) -> None:
    with log_density.device:  # or Pyro would move it to the default device
        pyro.factor(name, log_density)


def _conditional(
    views: Tensor,
    scales: Tensor | float,
    y: Tensor | None,
    y_scale: Tensor,
    view_potential: Potential,
    label_potential: Potential,
    biases: Tensor | None,
    loadings: Tensor | None,
) -> Normal:
    readings = [conditionals.independent_readings(views, scales, view_potential, biases, loadings)]
    if y is not None:
        require_settled(label_potential, y_scale)
        readings.append((y[..., None], y_scale[..., None], label_potential))
    return combine(readings)


def _views_around(loc: Tensor, scales: Tensor, potential: Potential, loadings: Tensor | None) -> Any:
    """The views' distribution, to which a missing one that is observed at `loc` adds nothing."""
    missing = scales.isinf()
    scales = scales.masked_fill(missing, _UNIT_DENSITY)
    if loadings is None:
        return Independent(MaskedDistribution(potential(loc, scales), ~missing), 1)
    conditionals.check_correlated(potential)
    loadings = conditionals.view_loadings(scales, loadings) * ~missing[..., None]
    return LowRankMultivariateNormal(loc.expand(*loc.shape[:-1], scales.shape[-1]), loadings, scales.square())


def _predicting() -> bool:
    """Pyro's `Predictive` masks the whole model, so that it can tell."""
    return poutine.get_mask() is False


class _Flat(TorchDistribution):
    """Density 1 everywhere. A flat prior has no draws of its own, so these are `f_c`'s given its readings."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real

    def __init__(self, shape: torch.Size, conditional: Callable[[], Normal]) -> None:
        super().__init__(shape, validate_args=False)
        self.conditional = conditional

    def expand(self, batch_shape: Any, _instance: Any = None) -> "_Flat":
        return _Flat(torch.Size(batch_shape), self.conditional)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.conditional().expand(self.batch_shape).sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return value.new_zeros(()).expand(torch.broadcast_shapes(value.shape, self.batch_shape))


@contextmanager
def plates(views: Tensor, *, latent: bool) -> Iterator[None]:
    """A plate for each leading axis that has several entries, unless the caller has opened one for it.

    Autoguides need the sizes of a latent site's plates. Elsewhere a size would only cost time.
    """
    opened = {frame.dim for frame in get_plates()}
    with ExitStack() as stack:
        for dim, size in enumerate(views.shape[:-1], start=1 - views.ndim):
            if size > 1 and dim not in opened:
                stack.enter_context(
                    pyro.plate(f"axis{dim}", size if latent else None, dim=dim, device=str(views.device))
                )
        yield
