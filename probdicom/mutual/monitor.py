"""The distances between peers, measured as they train."""

import math
from collections.abc import Callable, Sequence
from itertools import permutations
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from probdicom.mutual.objective import (
    FEATURE_DISTANCES,
    PARAMETER_DISTANCES,
    MutualObjective,
    flat_guide,
    shape_difference,
)
from probdicom.training.scope import seeded


@torch.no_grad()
def measure(objective: MutualObjective, x: Tensor) -> dict[str, float]:
    """Every distance, whether the loss uses it or not, averaged over ordered pairs; NaN where shapes rule it out."""
    with seeded(0, next(objective.parameters()).device):  # the same noise each time, and none taken from training
        readings = objective.readings(x)
    peers = objective.peers
    guides = [] if shape_difference(peers) else [flat_guide(peer) for peer in peers]
    same_width = len({reading.deep.shape for reading in readings}) == 1
    record = {f"param_{name}": _over_pairs(distance, guides) for name, distance in PARAMETER_DISTANCES.items()}
    for name, distance in FEATURE_DISTANCES.items():
        comparable = same_width or not distance.elementwise
        record[f"feature_{name}"] = _over_pairs(distance.between, readings if comparable else [])
    return record


def _over_pairs(distance: Callable[..., Tensor], items: Sequence[Any]) -> float:
    return fmean(float(distance(a, b)) for a, b in permutations(items, 2)) if items else math.nan
