"""A Pyro model's latent sites as one vector of real numbers, for an optimiser or a sampler to move."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.distributions import biject_to

Values = dict[str, Tensor]

_MAX_STEPS, _FEW_SITES = 200, 40


class Mode(NamedTuple):
    vector: Tensor
    inverse_hessian: np.ndarray | None  # as BFGS came to estimate it


class Unconstrained:
    """`draws` are traces' nodes of the prior. They give each site's support and shape, and their median is `start`."""

    def __init__(self, draws: Sequence[Mapping[str, Any]], names: Sequence[str]) -> None:
        self.transforms = {name: biject_to(draws[0][name]["fn"].support) for name in names}
        self.medians = {
            name: torch.stack([transform.inv(nodes[name]["value"]) for nodes in draws]).median(0).values
            for name, transform in self.transforms.items()
        }

    @property
    def start(self) -> Tensor:
        return torch.cat([median.flatten().double() for median in self.medians.values()])

    def values(self, vector: Tensor) -> tuple[Values, Tensor]:
        """The sites' values, and the log Jacobian of the map to them."""
        values, log_jacobian = {}, vector.new_zeros(())
        parts = vector.split([median.numel() for median in self.medians.values()])
        for (name, median), part in zip(self.medians.items(), parts, strict=True):
            free = part.view(median.shape).to(median)
            values[name] = self.transforms[name](free)
            log_jacobian = log_jacobian + self.transforms[name].log_abs_det_jacobian(free, values[name]).sum()
        return values, log_jacobian

    def energy(self, log_joint: Callable[[Values], Tensor], vector: Tensor) -> Tensor:
        values, log_jacobian = self.values(vector)
        return -log_joint(values) - log_jacobian

    def mode(self, log_joint: Callable[[Values], Tensor], rows: int, near: Mode | None = None) -> Mode:
        """In these coordinates a vague log-normal does not pull a scale to 0. `near` is the mode on similar rows.

        Many sites may have many modes, and one that is found from `near` would remember its rows. They start afresh.
        """
        start = self.start

        def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            vector = start.new_tensor(point).requires_grad_()
            loss = self.energy(log_joint, vector) / rows
            # A scale that starts far too small gives a loss so steep that the line search would never recover.
            loss = loss if loss < 10 else 10 + 10 * (loss / 10).log()
            (gradient,) = torch.autograd.grad(loss, vector)
            if not (loss.isfinite() and gradient.isfinite().all()):
                return 1e4, np.zeros_like(point)  # too long a step
            return loss.item(), gradient.cpu().numpy()

        options: dict[str, Any] = {"maxiter": _MAX_STEPS, "gtol": min(0.2 / rows, 2e-3)}
        if not (few := len(start) <= _FEW_SITES):
            options |= {"maxcor": 20, "ftol": 3e-6}
        elif near is not None:
            start, options["hess_inv0"] = near
        with torch.enable_grad():
            method = "BFGS" if few else "L-BFGS-B"
            found = minimize(loss_and_gradient, start.cpu().numpy(), jac=True, method=method, options=options)
        return Mode(start.new_tensor(found.x), _definite(found.hess_inv) if few else None)


def _definite(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    matrix = vectors * values.clip(1e-6, 1e6) @ vectors.T
    return (matrix + matrix.T) / 2
