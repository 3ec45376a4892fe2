"""Stochastic variational inference of a posterior over one unconstrained vector, with a Gaussian guide.

The guide starts at the mode of a smoothed posterior. The plain mode would be a poor start, since under a centred
hierarchical prior it lies at the tip of the funnel, where the group's scale is zero. SVI then runs in short rounds.
Each round works in coordinates in which the guide so far is a standard normal, so one learning rate suits sites of any
size and any precision, and the fit ends when a round leaves the guide where it was.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import pyro
import torch
from pyro import poutine
from pyro.distributions import ImproperUniform, TorchDistribution
from pyro.infer import Trace_ELBO
from torch import Tensor
from torch.distributions import constraints

from probdicom.consensus.programs import factor
from probdicom.training.unconstrained import Mode, is_low_dimensional, minimise

Energy = Callable[[Tensor], Tensor]  # the negative log density of one vector

_MAX_FULL_RANK = 64  # numbers up to which the guide has a full covariance; beyond, its gradient is too noisy
_SMOOTHING = 0.1  # the standard deviation of the first guide: a tenth of a log scale, or of a standardised target
_MAX_FIRST_VARIANCE = 1.0  # the optimiser's curvature is only a guess, and a guide that is too wide may overflow
_MAX_ROUNDS, _STEPS_PER_ROUND = 16, 20
_ROUNDS_BEFORE_JUMP = 4
_LEARNING_RATE = 0.1  # in standard deviations of the guide
_BETAS = (0.8, 0.95)  # Adam's usual memory is longer than a round
_PARAMETER_UNIT = 0.1  # what counts as one standard deviation for a parameter, which has none
# The fit has settled when, as a root mean square, a round moves the mean by less than `_SETTLED_SHIFT` standard
# deviations and the log standard deviations by less than `_SETTLED_STRETCH`. Both are divided by √particles.
_SETTLED_SHIFT, _SETTLED_STRETCH = 0.7, 0.4


class Gaussian(NamedTuple):
    """A Gaussian over the first entries of a vector, the latent ones. The others are parameters, and stay at `loc`."""

    loc: Tensor  # (entries,)
    scale: Tensor  # a lower-triangular root of the covariance, (latent, latent); or standard deviations, (latent,)

    def at(self, noise: Tensor) -> Tensor:
        """The vectors at standard normal `noise`. Shapes: (..., latent) -> (..., entries)."""
        offsets = noise * self.scale if self.scale.ndim == 1 else noise @ self.scale.T
        return self.loc + torch.nn.functional.pad(offsets, (0, len(self.loc) - len(self.scale)))


def fit(energy: Energy, start: Tensor, n_latent: int, rows: int, particles: int) -> Gaussian:
    """Maximise the ELBO. `energy` sums over this many `rows`, and each step takes an even number of `particles`."""
    energies = _BatchedEnergy(energy, vectorise=particles > 2)
    guide = Gaussian(start, start.new_full((n_latent,), _SMOOTHING))
    smoothed = _smoothed_mode(energies, guide, balanced_noise(particles, n_latent, start), None, rows)
    guide = Gaussian(smoothed.vector, _laplace_scale(smoothed, n_latent, rows))
    for rounds in range(1, _MAX_ROUNDS + 1):
        guide, has_settled = _one_round(energies, guide, particles)
        if has_settled:
            break
        # A round moves the mean by a few deviations at most. That is too slow if the smoothing was far too wide for a
        # site, such as the slope on a column that is not standardised.
        if rounds % _ROUNDS_BEFORE_JUMP == 0:
            guide = relocate(energy, guide, balanced_noise(particles, n_latent, start), rows)
    return guide


def relocate(energy: Energy, guide: Gaussian, noise: Tensor, rows: int) -> Gaussian:
    """Maximise the ELBO over the guide's mean alone, on the fixed draws that `noise` gives."""
    inverse_hessian = None
    if is_low_dimensional(guide.loc):
        variances = guide.loc.new_full((len(guide.loc) - len(guide.scale),), 1 / rows)
        inverse_hessian = rows * torch.block_diag(guide.scale @ guide.scale.T, variances.diag()).cpu().numpy()
    energies = _BatchedEnergy(energy, vectorise=len(noise) > 2)
    return guide._replace(loc=_smoothed_mode(energies, guide, noise, inverse_hessian, rows).vector)


def balanced_noise(count: int, size: int, like: Tensor) -> Tensor:
    """Standard normal draws in opposite pairs, with exactly unit variance. Shape: (count, size).

    If there are enough of them they are uncorrelated too, so that the mean of any quadratic over them is exact.
    """
    half = torch.randn(count // 2, size, dtype=like.dtype, device=like.device)
    if len(half) >= size:
        half = torch.linalg.qr(half).Q
    half = half / half.square().mean(0).sqrt()
    return torch.cat([half, -half])


class _BatchedEnergy:
    """`energy` at each of several vectors: in one pass where `vmap` can follow the prior's code, and else in turn."""

    def __init__(self, energy: Energy, vectorise: bool) -> None:
        self.energy, self.vectorise = energy, vectorise

    def __call__(self, vectors: Tensor) -> Tensor:
        if self.vectorise:
            try:
                return torch.vmap(self.energy)(vectors)
            except (RuntimeError, ValueError):  # as when the code branches on a value; any true fault recurs below
                self.vectorise = False
        return torch.stack([self.energy(vector) for vector in vectors])


def _smoothed_mode(energies: _BatchedEnergy, guide: Gaussian, noise: Tensor, inverse_hessian: Any, rows: int) -> Mode:
    """The mean that minimises the energy averaged over fixed draws of the `guide`, whose width is held."""

    def mean_energy(loc: Tensor) -> Tensor:
        return energies(guide._replace(loc=loc).at(noise)).mean()

    return minimise(mean_energy, Mode(guide.loc, inverse_hessian), rows)


def _laplace_scale(smoothed: Mode, n_latent: int, rows: int) -> Tensor:
    """The Laplace approximation's scale, where the optimiser has estimated the curvature."""
    if smoothed.inverse_hessian is None:
        stds = smoothed.vector.new_full((n_latent,), _SMOOTHING)
        return stds.diag() if n_latent <= _MAX_FULL_RANK else stds
    covariance = smoothed.vector.new_tensor(smoothed.inverse_hessian[:n_latent, :n_latent] / rows)
    variances, axes = torch.linalg.eigh(covariance)
    return torch.linalg.cholesky(axes * variances.clamp(max=_MAX_FIRST_VARIANCE) @ axes.T)


@torch.enable_grad()
def _one_round(energies: _BatchedEnergy, guide: Gaussian, particles: int) -> tuple[Gaussian, bool]:
    """Improve the guide by a few steps of SVI. Return it, and whether it has settled.

    Where the old guide is a standard normal, the new one has the mean `shift`, and a scale with the log diagonal
    `stretch` and the lower triangle `shear`. All three start at zero.
    """
    n_latent = len(guide.scale)
    shift = torch.zeros_like(guide.loc, requires_grad=True)
    stretch = guide.loc.new_zeros(n_latent, requires_grad=True)
    shear = guide.loc.new_zeros((n_latent, n_latent) if guide.scale.ndim == 2 else 0, requires_grad=True)
    parameters = [shift, stretch, shear]

    def whitened_guide() -> None:
        with pyro.plate("particles", particles, device=str(shift.device)):
            pyro.sample("z", _PathwiseNormal(shift[:n_latent], _scale_of(stretch, shear), particles))

    def whitened_model() -> None:
        plate = pyro.plate("particles", particles, device=str(shift.device))
        with plate:
            z = pyro.sample("z", ImproperUniform(constraints.real, (), (n_latent,)))
        moved = torch.nn.functional.pad(_PARAMETER_UNIT * shift[n_latent:], (n_latent, 0))
        with poutine.block():  # and outside the plate, which would push the prior's own plates to another axis
            log_densities = -energies(guide.at(z) + moved)
        with plate:
            factor("posterior", log_densities)

    optimiser, elbo = torch.optim.Adam(parameters, _LEARNING_RATE, _BETAS), Trace_ELBO(max_plate_nesting=1)
    visited, failures = [], 0
    for _ in range(_STEPS_PER_ROUND):
        optimiser.zero_grad()
        with poutine.block():
            elbo.differentiable_loss(whitened_model, whitened_guide).backward()
        if all(each.grad is None or each.grad.isfinite().all() for each in parameters):
            optimiser.step()
        else:
            failures += 1
        visited.append([each.detach().clone() for each in parameters])
    if failures > _STEPS_PER_ROUND // 2:  # the guide reaches to where the density overflows
        return guide._replace(scale=guide.scale / 2), False

    # The mean over the round's second half is far less noisy than its last step.
    shift, stretch, shear = (torch.stack(each).mean(0) for each in zip(*visited[len(visited) // 2 :], strict=True))
    loc = guide.at(shift[:n_latent]) + torch.nn.functional.pad(_PARAMETER_UNIT * shift[n_latent:], (n_latent, 0))
    step = _scale_of(stretch, shear)
    scale = guide.scale * step if step.ndim == 1 else guide.scale @ step
    has_stopped = particles * shift.square().mean() < _SETTLED_SHIFT**2
    keeps_its_width = particles * stretch.square().mean() < _SETTLED_STRETCH**2
    return Gaussian(loc, scale), bool(has_stopped and keeps_its_width)


def _scale_of(stretch: Tensor, shear: Tensor) -> Tensor:
    """A Gaussian's scale. The shear is divided down, so that noise in its many entries does not add up."""
    if shear.ndim == 1:
        return stretch.exp()
    return stretch.exp().diag() + shear.tril(-1) / math.sqrt(len(shear))


class _PathwiseNormal(TorchDistribution):
    """A Gaussian guide whose gradient has little noise, and none if the posterior is Gaussian too.

    Its particles come in opposite pairs, and its density passes a gradient only through the draw, which drops a term
    of mean zero ("sticking the landing": Roeder et al., 2017).
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, loc: Tensor, scale: Tensor, particles: int) -> None:
        super().__init__(torch.Size([particles]), loc.shape, validate_args=False)
        self.gaussian = Gaussian(loc, scale)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        loc = self.gaussian.loc
        half = torch.randn(self.batch_shape[0] // 2, len(loc), dtype=loc.dtype, device=loc.device)
        return self.gaussian.at(torch.cat([half, -half]))

    def log_prob(self, value: Tensor) -> Tensor:
        loc, scale = (part.detach() for part in self.gaussian)
        if scale.ndim == 1:
            return torch.distributions.Normal(loc, scale).log_prob(value).sum(-1)
        return torch.distributions.MultivariateNormal(loc, scale_tril=scale).log_prob(value)
