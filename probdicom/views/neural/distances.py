"""How far apart two networks are, in their weights and in their features. Leading axes broadcast."""

import math

import torch
from torch import Tensor
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

_TINY = 1e-6  # keeps logarithms and directions finite for opposite rows and for rows of zeros


def wasserstein(p: Normal, q: Normal) -> Tensor:
    """Squared 2-Wasserstein distance between diagonal Gaussians, the supplement's equation 1.

    Shapes: (..., weights) -> (...).
    """
    means, scales = p.loc - q.loc, p.scale - q.scale
    return (means * means + scales * scales).sum(-1)


def gaussian_kl(p: Normal, q: Normal) -> Tensor:
    """KL(p ‖ q) between diagonal Gaussians. Shapes: (..., weights) -> (...)."""
    return kl_divergence(p, q).sum(-1)


def l1(a: Tensor, b: Tensor) -> Tensor:
    """Mean over rows of ‖a − b‖₁ / features. Shapes: (..., rows, features) -> (...)."""
    return (a - b).abs().mean((-2, -1))


def l2(a: Tensor, b: Tensor) -> Tensor:
    """Mean over rows of ‖a − b‖₂ / √features. Shapes: (..., rows, features) -> (...)."""
    return torch.linalg.vector_norm(a - b, dim=-1).mean(-1) / math.sqrt(a.shape[-1])


def neighbour_kl(a: Tensor, b: Tensor) -> Tensor:
    """Mean over rows of KL(a's neighbours ‖ b's), where a row picks another with odds (cosine + 1) / 2.

    It compares how the two arrange the same rows, so their widths may differ. Fewer than three rows
    leave no choice of neighbour, and give zero. Shapes: (..., rows, features) -> (...).
    """
    others = ~torch.eye(a.shape[-2], dtype=torch.bool, device=a.device)
    p, q = _neighbours(a, others), _neighbours(b, others)
    return (others * p * (p / q).log()).sum(-1).mean(-1)


def fuse(shallow: Tensor, deep: Tensor) -> Tensor:
    """`deep` plus its cross attention to `shallow`, two blocks of one network.

    Features are the tokens: each deep feature gathers the shallow ones, by softmax(√rows · correlation).
    So the widths may differ with no projection, which, if learned, could raise a distance by itself.
    Shapes: (..., rows, shallow features), (..., rows, deep features) -> (..., rows, deep features).
    """
    rows = deep.shape[-2]
    queries, keys = F.layer_norm(deep.mT, (rows,)), F.layer_norm(shallow.mT, (rows,))
    attention = (queries @ keys.mT / math.sqrt(rows)).softmax(-1)  # (..., deep features, shallow features)
    return deep + shallow @ attention.mT


def saturating(distance: Tensor, unit: Tensor | float) -> Tensor:
    """softplus(−distance / unit): a penalty on closeness that fades once `distance` is a few units.

    `unit` is a constant of the distance's own order. Without it, a sum over weights is in the hundreds,
    where the gradient is exactly zero in float32, and a `neighbour_kl` is too small to be felt.
    """
    return F.softplus(-distance / unit)


def _neighbours(features: Tensor, others: Tensor) -> Tensor:
    """Row i's probability of picking row j, (..., rows, rows). The diagonal is positive, and meaningless."""
    directions = F.normalize(features, dim=-1, eps=_TINY)
    odds = ((directions @ directions.mT + 1) / 2).clamp_min(_TINY)
    return odds / (others * odds).sum(-1, keepdim=True).clamp_min(_TINY)
