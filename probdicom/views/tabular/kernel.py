"""The Gaussian processes' kernel, and the prior on its hyperparameters.

    k = constant + linear + additive + smooth (Matérn 5/2) + rough (Matérn 1/2)

Under `PLAIN_PRIOR` it has no rough term and reads no whitened inputs. Hyperparameters are logarithms or logits, centred
on 0. Each input's is the sum of a shared one and its own, so few labels shrink the inputs toward each other.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

Hyperparameters = Mapping[str, Tensor]  # each (..., 1, inputs or 1); the leading axes are the folds'

# Standard deviations of the Gaussian prior.
PLAIN_PRIOR = {
    "noise_variance": 3.0,
    "smooth_variance": 2.0,
    "smooth_inverse_length": 2.0,
    "linear_gain": 2.0,
    "additive_gain": 2.0,
    "additive_gain_by_input": 1.0,
    "relevance_by_input": 1.0,  # in the linear, additive and smooth terms alike
    "rank_share": 1.5,  # how far an input is read by its rank, and not its value
    "rank_share_by_input": 1.5,
}
FULL_PRIOR = PLAIN_PRIOR | {
    "relevance_by_input": 0.7,
    "whitened_gain": 2.0,
    "whitened_gain_by_input": 1.0,
    "rough_variance": 2.0,
    "rough_inverse_length": 2.0,
    "rough_inverse_length_by_input": 3.5,  # wide, so that an input can act as an identifier: only equal values alike
}
_CONSTANT, _MIN_NOISE, _HARMONICS = 0.3, 1e-6, 6


class Embedding(NamedTuple):
    """The coordinates in which each term measures rows, (..., rows, any)."""

    linear: Tensor
    smooth: Tensor
    rough: Tensor | None


def embed(theta: Hyperparameters, standard: Tensor, ranked: Tensor, whitened: Tensor) -> Embedding:
    """`theta["screening"]` is a fixed factor on each input."""
    unit = standard.shape[-1] ** -0.5
    x = torch.lerp(standard, ranked, (theta["rank_share"] + theta["rank_share_by_input"]).sigmoid())
    weight = unit * theta["screening"] * theta["relevance_by_input"].exp()
    smooth = [x * (0.7 * weight * theta["smooth_inverse_length"].exp())]
    linear = [x * (weight * (theta["linear_gain"] - 1).exp())]

    # A function of one input is a cosine series in its rank, so their sum is linear in these features.
    order = torch.arange(1, _HARMONICS + 1, dtype=x.dtype, device=x.device)[:, None]
    waves = torch.cos(math.pi * order * torch.special.ndtr(ranked)[..., None, :]) * order**-1.5
    linear.append(
        (
            waves * (weight * (theta["additive_gain"] + theta["additive_gain_by_input"] - 0.5).exp())[..., None, :]
        ).flatten(-2)
    )

    rough = None
    if "rough_variance" in theta:
        white = whitened * (unit * (theta["whitened_gain"] + theta["whitened_gain_by_input"] - 0.5).exp())
        smooth.append(0.7 * white)
        linear.append(white * (theta["linear_gain"] - 1).exp())
        rough = x * (unit * (theta["rough_inverse_length"] + theta["rough_inverse_length_by_input"] + 1).exp())
    return Embedding(torch.cat(linear, -1), torch.cat(smooth, -1), rough)


def covariance(theta: Hyperparameters, a: Embedding, b: Embedding) -> Tensor:
    """Between the function's values. Shape: (..., rows of a, rows of b)."""
    total = torch.addcmul(
        a.linear @ b.linear.mT, theta["smooth_variance"].exp(), _Matern.apply(a.smooth, b.smooth, True)
    )
    if a.rough is not None:
        total = torch.addcmul(total, (theta["rough_variance"] - 2).exp(), _Matern.apply(a.rough, b.rough, False))
    return total + _CONSTANT


def variance(theta: Hyperparameters, a: Embedding) -> Tensor:
    """Of the function's values: the diagonal of `covariance`. Shape: (..., rows, 1)."""
    rough = 0.0 if a.rough is None else (theta["rough_variance"] - 2).exp()
    return a.linear.square().sum(-1, keepdim=True) + theta["smooth_variance"].exp() + rough + _CONSTANT


def noise_variance(theta: Hyperparameters) -> Tensor:
    return (theta["noise_variance"] - 2).exp() + _MIN_NOISE


class _Matern(torch.autograd.Function):
    """Matérn 5/2 or 1/2 of the distance r. Its gradient is written out, which saves most passes over the matrix."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, a: Tensor, b: Tensor, smooth: bool) -> Tensor:
        squares = (a @ b.mT).mul_(-2).add_(a.square().sum(-1)[..., None]).add_(b.square().sum(-1)[..., None, :])
        # At r = 0 the root would magnify rounding. Shifting r² avoids that, and keeps the kernel positive definite.
        r = squares.clamp_min_(0).mul_(5 if smooth else 1).add_(1e-6).sqrt_()
        decay = r.neg().exp_()
        if smooth:
            slope = (r + 1).mul_(decay)
            value = torch.addcmul(slope, r.square_(), decay, value=1 / 3)
            slope.mul_(5 / 3)
        else:
            value, slope = decay, decay / r
        ctx.save_for_backward(a, b, slope)  # slope = −(dk/dr) / r
        return value

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        a, b, slope = ctx.saved_tensors  # type: ignore[attr-defined]
        pull = gradient * slope
        return pull @ b - pull.sum(-1)[..., None] * a, pull.mT @ a - pull.sum(-2)[..., None] * b, None
