"""How far to trust each view, when views share errors."""

import numpy as np
import torch
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from probdicom import consensus

_PRIOR_ROWS = 15  # the belief that views err independently counts as this many labels


def effective_scales(errors: np.ndarray) -> np.ndarray:
    """The scales σ_m at which independent views give the consensus that these correlated ones call for.

    Readings f ~ N(f_c, Σ) have the precisions Σ⁻¹ 1 in place of σ_m⁻². They are kept from turning negative, by
    minimising ½ pᵀ Σ p − Σ p_m over p ≥ 0, so a view that adds nothing gets an infinite scale.
    Shapes: held-out errors (rows, M) -> (M,).
    """
    covariance = errors.T @ errors / len(errors)
    covariance += np.diag(covariance.diagonal() * (_PRIOR_ROWS / len(errors)) + 1e-20)
    factor = cholesky(covariance)
    precisions, _ = nnls(factor, solve_triangular(factor, np.ones(len(factor)), trans="T"))
    with np.errstate(divide="ignore"):
        return precisions**-0.5


def join(views: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The posterior mean of `f_c`. Shapes: (rows, M) and (M,) -> (rows,)."""
    return consensus.posterior(torch.tensor(views, device="cpu"), torch.tensor(scales, device="cpu")).loc.numpy()
