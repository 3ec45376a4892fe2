"""The label's own model, between the consensus and the value that was written down: a link, bounds and censoring.

    z ~ potential(f_c, σ_y),   y = clip(link⁻¹(z), bounds),   and of a censored y only its side of a limit is known.

The views and the prior know only z.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import Normal, TorchDistribution
from scipy.special import erfcx, expit, ndtr, ndtri, roots_legendre
from torch import Tensor
from torch.distributions import constraints

_NODES, _WEIGHTS = roots_legendre(48)


@dataclass(frozen=True)
class Link:
    """z = log(y − a) − log(b − y), for the `poles` a and b. An infinite pole drops its term; with none, z = y.

    A near pole gives the logarithm or the logit, and a far one bends little. Beyond its `knots` the link goes on
    straight, so that a wide spread in z cannot become an astronomical one in y.
    """

    bounds: tuple[float, float] = (-math.inf, math.inf)
    poles: tuple[float, float] = (-math.inf, math.inf)
    knots: tuple[float, float] = (-math.inf, math.inf)

    @property
    def bends(self) -> bool:
        return bool(np.isfinite(self.poles).any())

    def __call__(self, y: np.ndarray) -> np.ndarray:
        if not self.bends:
            return y
        (a, b), near = self.poles, np.clip(y, *self.knots)
        curve = (np.log(near - a) if a > -math.inf else 0) - (np.log(b - near) if b < math.inf else 0)
        return curve + self.slope(near) * (y - near)

    def slope(self, y: np.ndarray) -> np.ndarray:
        """dz / dy."""
        (a, b), near = self.poles, np.clip(y, *self.knots)
        return 1 / (near - a) + 1 / (b - near) if self.bends else np.ones(np.shape(y))

    def undo(self, z: np.ndarray) -> np.ndarray:
        """The label, held within its bounds."""
        if self.bends:
            (a, b), near = self.poles, np.clip(z, *self(np.array(self.knots)))
            y = (
                a + np.exp(near)
                if b == math.inf
                else b - np.exp(-near)
                if a == -math.inf
                else a + (b - a) * expit(near)
            )
            z = y + (z - near) / self.slope(y)
        return np.clip(z, *self.bounds)


def beyond(limit: np.ndarray, side: np.ndarray, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of N(mean, std²) on that `side` of the `limit`. Where the side is 0, the value is exact."""
    margin = side * (mean - limit) / std
    hazard = math.sqrt(2 / math.pi) / erfcx(-margin / math.sqrt(2))  # φ / Φ
    variance = std**2 * (1 - hazard * (hazard + margin)).clip(0)
    return np.where(side == 0, limit, mean + side * std * hazard), np.where(side == 0, 0.0, variance)


def drawn_beyond(limit: np.ndarray, side: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Each exact label, and for each censored one an evenly spread draw from N(mean, std²) on its side of the limit."""
    shares = (np.cumsum(side != 0, 0) * (np.sqrt(5) - 1) / 2 % 1).clip(1e-6)
    drawn = mean - side * std * ndtri((shares * ndtr(side * (mean - limit) / std)).clip(1e-300))
    return np.where(side * (drawn - limit) > 0, drawn, limit)


def censored(base: Any, centre: Tensor, side: Tensor | None) -> Any:
    return base if side is None else Censored(base, centre, side)


class Censored(TorchDistribution):
    """`base`, of which a value is exact where `side` is 0, and a limit that it lies below (−1) or above (+1).

    `base` is a label's distribution around `centre`. All three have the shape (rows,).
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real

    def __init__(self, base: Any, centre: Tensor, side: Tensor) -> None:
        super().__init__(base.batch_shape, validate_args=False)
        self.base, self.centre, self.side = base, centre, side

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """The true values."""
        return self.base.sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        exact = self.base.log_prob(value)
        if isinstance(self.base, Normal):
            beyond = torch.special.log_ndtr(self.side * (self.base.loc - value) / self.base.scale)
        else:  # most potentials have no cdf
            beyond = _tail(self.base, self.centre.detach(), value, self.side)
        return exact.where(self.side == 0, beyond)


def _tail(base: Any, centre: Tensor, limit: Tensor, side: Tensor) -> Tensor:
    """log ∫ p over that side, by Gauss–Legendre in u, where y = centre + width · tan u makes heavy tails finite."""
    width = (-base.log_prob(centre).detach()).exp() / math.sqrt(math.tau)
    start, end = ((limit - centre) / width).atan(), (side + (side == 0)) * (math.pi / 2)
    nodes, weights = (limit.new_tensor(part)[:, None] for part in (_NODES, _WEIGHTS))
    u = start + (end - start) * (nodes + 1) / 2
    steps = weights * (end - start).abs() / 2 * width / u.cos().square()
    return (base.log_prob(centre + width * u.tan()) + steps.log()).logsumexp(0)
