"""Averages over draws of the weights."""

from collections.abc import Callable

import torch
from torch import Tensor


@torch.no_grad()
def over_draws(draw: Callable[[], Tensor], draws: int) -> tuple[Tensor, Tensor]:
    """Mean and variance of `draw()`, by Welford's update: memory does not grow with `draws`."""
    mean = draw().clone()
    squares = torch.zeros_like(mean)
    for count in range(2, draws + 1):
        value = draw()
        step = value - mean
        mean += step / count
        squares += step * (value - mean)
    return mean, squares / max(draws - 1, 1)
