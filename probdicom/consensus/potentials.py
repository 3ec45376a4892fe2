"""A potential says how a reading scatters around the consensus: `(f_c, scale) -> distribution`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pyro.distributions import Normal, StudentT
from torch import Tensor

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
        return StudentT(self.df, f_c, scale)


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
        loc = groups[0][0].quantile(0.5, dim=-1)
        for _ in range(_REWEIGHTINGS):
            precisions = [_effective_precision(group, loc, variance) for group in groups]
            loc, variance = precision_weighted(values, _join(precisions))
    return Normal(loc, variance.sqrt())


def _effective_precision(readings: Observed, loc: Tensor, variance: Tensor) -> Tensor:
    """−2 d log p / d r² at the expected squared residual r², as a secant: any symmetric potential will do."""
    values, scales, potential = readings
    if is_gaussian(potential):
        return scales**-2
    squared = (values - loc[..., None]).square() + variance[..., None] + 1e-2 * scales.square()
    near, far = potential(scales.new_zeros(()), scales).log_prob(torch.stack([0.8 * squared, 1.2 * squared]).sqrt())
    return 2 * (near - far) / (0.4 * squared)


def _join(tensors: list[Tensor]) -> Tensor:
    """Concatenate on the last axis, broadcasting the others."""
    if len(tensors) == 1:
        return tensors[0]
    shape = torch.broadcast_shapes(*(tensor.shape[:-1] for tensor in tensors))
    return torch.cat([tensor.expand(*shape, -1) for tensor in tensors], -1)
