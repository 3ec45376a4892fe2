"""Density maps from head points, with geometry-adaptive kernels (Zhang, Zhou, Chen, Gao and Ma, 2016)."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.special import ndtr

NEIGHBOURS = 3
BETA = 0.3
NARROWEST = 0.5  # pixels; heads marked twice are no distance apart


def density_map(heads: NDArray[np.float64], size: tuple[int, int], grid: tuple[int, int]) -> NDArray[np.float64]:
    """People per cell of a `grid` laid over an image of `size`, both as (height, width).

    Each head is a Gaussian with σ = β · its mean distance to the nearest others, cut off at the image's edges and
    integrated over each cell. It therefore adds exactly 1, wherever it is and however coarse the grid.
    """
    heads = heads.clip(0, size[::-1])  # some annotations lie outside their image
    if len(heads) > 1:
        ranks = list(range(2, min(NEIGHBOURS + 1, len(heads)) + 1))  # the nearest is the head itself
        scales = np.maximum(BETA * KDTree(heads).query(heads, ranks)[0].mean(1), NARROWEST)
    else:
        scales = np.full(len(heads), min(size) / 8)
    return _shares(heads[:, 1], scales, size[0], grid[0]).T @ _shares(heads[:, 0], scales, size[1], grid[1])


def _shares(centres: NDArray[np.float64], scales: NDArray[np.float64], length: int, cells: int) -> NDArray[np.float64]:
    """Each head's mass in each cell along one axis. Shape: (people, cells)."""
    masses = np.diff(ndtr((np.linspace(0, length, cells + 1) - centres[:, None]) / scales[:, None]))
    return masses / masses.sum(1, keepdims=True)
