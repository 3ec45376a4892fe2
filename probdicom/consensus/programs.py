"""The consensus model as Pyro programs.

All take the same arguments: `views` (..., M), their standard deviations `scales`, and for labelled
rows the label `y` (...) and its standard deviation `y_scale`. The potentials are isotropic, so every
leading axis is a plate: rows, the components of a vector label, and runs alike.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pyro
from pyro.distributions import Independent, Normal
from pyro.poutine.runtime import get_plates
from torch import Tensor

from probdicom.consensus.conditionals import like, log_marginal, predictive, view_scales
from probdicom.consensus.potentials import Potential, combine, is_gaussian


def model(
    views: Tensor,
    scales: Tensor | float,
    y: Tensor | None = None,
    y_scale: Tensor | float = 0.0,
    *,
    view_potential: Potential = Normal,
    label_potential: Potential = Normal,
) -> Tensor:
    """The explicit form: a latent `f_c`, of which each view and the label are noisy readings.

    A label with `y_scale = 0`, the paper's case, is `f_c` itself.
    """
    scales, y_scale = view_scales(views, scales), like(views, y_scale)
    flat = Normal(views.detach().mean(-1), 1.0).mask(False)  # density 1; its draws only start samplers
    label_is_exact = y is not None and not y_scale.any()
    if label_is_exact and not is_gaussian(label_potential):
        raise ValueError("A label potential other than the Gaussian needs a positive y_scale.")

    with _plates(views, latent=True):
        f_c = pyro.sample("f_c", flat, obs=y if label_is_exact else None)
        pyro.sample("views", Independent(view_potential(f_c[..., None], scales), 1), obs=views)
        if y is not None and not label_is_exact:
            pyro.sample("y", label_potential(f_c, y_scale), obs=y)
    return f_c


def guide(
    views: Tensor,
    scales: Tensor | float,
    y: Tensor | None = None,
    y_scale: Tensor | float = 0.0,
    *,
    view_potential: Potential = Normal,
    label_potential: Potential = Normal,
) -> None:
    """The conditional of `f_c` given all its readings, as the guide of `model`.

    With Gaussian potentials it is exact, and every single draw's ELBO is the log marginal.
    """
    readings = [(views, view_scales(views, scales), view_potential)]
    if y is not None:
        y_scale = like(views, y_scale)
        if not y_scale.any():
            return
        readings.append((y[..., None], y_scale[..., None], label_potential))

    with _plates(views, latent=True):
        pyro.sample("f_c", combine(readings))


def collapsed(views: Tensor, scales: Tensor | float, y: Tensor | None = None, y_scale: Tensor | float = 0.0) -> None:
    """The collapsed form: `model` with Gaussian potentials and `f_c` integrated out. It needs no guide."""
    with _plates(views, latent=False):
        log_density = log_marginal(views, scales)
        with views.device:  # or `factor` would move its argument to the default device
            pyro.factor("views", log_density)
        if y is not None:
            pyro.sample("y", predictive(views, scales, y_scale), obs=y)


def label_given_views(
    views: Tensor, scales: Tensor | float, y: Tensor, y_scale: Tensor | float = 0.0, **potentials: Potential
) -> None:
    """p(y | f) alone, which asks the consensus to be right and not the views to agree."""
    with _plates(views, latent=False):
        pyro.sample("y", predictive(views, scales, y_scale, **potentials), obs=y)


@contextmanager
def _plates(views: Tensor, *, latent: bool) -> Iterator[None]:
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
