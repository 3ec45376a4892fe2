"""A potential says how a reading scatters around the consensus: `(f_c, scale) -> distribution`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pyro import poutine
from pyro.distributions import Normal, StudentT
from torch import Tensor
from torch.distributions import Chi2, Distribution
from torch.distributions.utils import broadcast_all

Potential = Callable[[Tensor, Tensor], Any]
Observed = tuple[Tensor, Tensor, Potential]  # values (..., K), their scales (..., K), their potential

_REWEIGHTINGS = 8


def student_t(df: float = 4.0) -> Potential:
    """A heavy-tailed potential with `df` degrees of freedom, under which a wild reading is discounted."""
    if not df > 2:
        raise ValueError(f"df must exceed 2 for a reading to have a variance; got {df}.")
    return _StudentT(df)


@dataclass(frozen=True)
class _StudentT:
    """Unlike a closure, it pickles, compares and prints."""

    df: float

    def __call__(self, f_c: Tensor, scale: Tensor) -> StudentT:
        return _DeviceStudentT(f_c.new_full((), self.df) if isinstance(f_c, Tensor) else self.df, f_c, scale)


class _DeviceStudentT(StudentT):
    """PyTorch's copies a number to the device whenever one is built, for a χ² that only sampling needs."""

    def __init__(self, df: Tensor | float, loc: Tensor, scale: Tensor) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        Distribution.__init__(self, self.df.shape)

    def expand(self, batch_shape: Any, _instance: Any = None) -> StudentT:
        return _DeviceStudentT(self.df.expand(batch_shape), self.loc, self.scale)

    @property
    def _chi2(self) -> Chi2:
        return Chi2(self.df)


@dataclass(frozen=True, eq=False)
class Settled:
    """A potential whose own sample sites hold `values`. If `centred`, it is shifted so that its mean is `f_c`."""

    potential: Potential
    values: Mapping[str, Tensor]
    centred: bool = False

    def __call__(self, f_c: Tensor, scale: Tensor) -> Any:
        with poutine.block(), poutine.condition(data={name: v.to(f_c) for name, v in self.values.items()}):
            if self.centred:
                f_c = f_c - self.potential(torch.zeros_like(scale), scale).mean
            return self.potential(f_c, scale)


def settle(
    view_potential: Potential, label_potential: Potential, scales: Tensor, centre: bool = False
) -> tuple[Potential, Potential]:
    """Draw the sites inside both potentials, once, for all rows and every later call. A name in both is one site.

    `scales`, (M,), lends its shape, dtype and device. With `centre`, a lopsided label's mean becomes `f_c`.
    """
    values: dict[str, Tensor] = {}
    settled = []
    for potential, shape, is_label in (view_potential, scales.shape[-1:], False), (label_potential, (), True):
        if not (is_gaussian(potential) or isinstance(potential, _StudentT | Settled)):
            with poutine.block(hide_fn=lambda msg: msg["name"] in values), poutine.trace() as tracer:
                reading = poutine.condition(potential, values)(scales.new_zeros(shape), scales.new_ones(shape))
            own: Any = {name: site["value"] for name, site in tracer.trace.nodes.items() if site["type"] == "sample"}
            values.update(own)
            centred = centre and is_label and 0 < abs(moment(reading, "mean", scales.new_ones(())).item()) < torch.inf
            potential = Settled(potential, own, centred) if own or centred else potential
        settled.append(potential)
    return settled[0], settled[1]


def require_settled(potential: Potential, scales: Tensor) -> None:
    """A closed form has no way to infer a site, and would draw it anew from its prior at every call."""
    if is_gaussian(potential) or isinstance(potential, _StudentT | Settled | type):
        return
    with poutine.block():
        trace = poutine.trace(potential).get_trace(torch.zeros_like(scales), torch.ones_like(scales))
    if trace.stochastic_nodes:
        raise ValueError(
            f"The potential samples {trace.stochastic_nodes[0]!r}, which a closed form cannot infer. Put it in a "
            "Prior, and use fit_prior or pass on **prior.assumptions(x, n_views)."
        )


def moment(reading: Any, name: str, like: Tensor) -> Tensor:
    """Its "mean" or its "variance": not finite if it has none, or none that is known."""
    try:
        return getattr(reading, name)
    except NotImplementedError:
        return torch.full_like(like, torch.nan)


def is_gaussian(potential: Potential) -> bool:
    return potential in (Normal, torch.distributions.Normal)


def precision_weighted(values: Tensor, precisions: Tensor) -> tuple[Tensor, Tensor]:
    """μ = v Σ f_m / σ_m² and v = 1 / Σ σ_m⁻². Shapes: (..., K) -> (...)."""
    variance = precisions.sum(-1, keepdim=True).reciprocal()
    return (values * (precisions * variance)).sum(-1), variance.squeeze(-1)


def combine(groups: Sequence[Observed]) -> Normal:
    """A Gaussian over `f_c` given all readings: exact if every potential is Gaussian.

    Otherwise each reading is replaced by the Gaussian one that pulls as hard at the current estimate,
    and the estimate is updated. It starts at the first group's median, so it does not follow an outlier.
    """
    values = _join([values for values, _, _ in groups])
    loc, variance = precision_weighted(values, _join([scales**-2 for _, scales, _ in groups]))
    if any(not is_gaussian(potential) for _, _, potential in groups):
        first, scales, _ = groups[0]
        loc = torch.where(scales.isinf(), torch.nan, first).nanquantile(0.5, dim=-1)
        for _ in range(_REWEIGHTINGS):
            precisions = [_effective_precision(group, loc, variance) for group in groups]
            loc, variance = precision_weighted(values, _join(precisions))
    return Normal(loc, variance.sqrt())


def _effective_precision(readings: Observed, loc: Tensor, variance: Tensor) -> Tensor:
    """−2 d log p / d r² at the expected squared residual r², as a secant: any symmetric potential will do."""
    values, scales, potential = readings
    if is_gaussian(potential):
        return scales**-2
    missing = scales.isinf()
    scales = scales.masked_fill(missing, 1.0)
    squared = (values - loc[..., None]).square() + variance[..., None] + 1e-2 * scales.square()
    near, far = potential(scales.new_zeros(()), scales).log_prob(torch.stack([0.8 * squared, 1.2 * squared]).sqrt())
    return (2 * (near - far) / (0.4 * squared)).masked_fill(missing, 0.0)


def _join(tensors: list[Tensor]) -> Tensor:
    """Concatenate on the last axis, broadcasting the others."""
    if len(tensors) == 1:
        return tensors[0]
    shape = torch.broadcast_shapes(*(tensor.shape[:-1] for tensor in tensors))
    return torch.cat([tensor.expand(*shape, -1) for tensor in tensors], -1)
