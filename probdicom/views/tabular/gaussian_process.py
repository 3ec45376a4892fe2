"""Gaussian processes as views. Each fold fits its own hyperparameters, which would otherwise leak its labels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from probdicom.encoding.features import Features
from probdicom.training.trainer import train
from probdicom.views.tabular import kernel
from probdicom.views.tabular.training_set import Fitted, Reading, TrainingSet
from probdicom.views.tabular.trees import relevance
from probdicom.views.tabular.warping import Warp

MAX_TUNING_ROWS, MAX_ROWS = 500, 2000  # the cost is cubic, so more labels than these are sampled
_LEARNING_RATE = 0.2
_CHUNK_ROWS = 1024


@dataclass(frozen=True)
class GaussianProcess:
    """The exact posterior of the warped label, given the labels of `rows`."""

    theta: dict[str, np.ndarray]
    warp: Warp
    rows: Features
    weights: np.ndarray  # K⁻¹ y
    whitener: np.ndarray  # L⁻¹, where K = L Lᵀ

    @classmethod
    def conditioned(cls, theta: dict[str, np.ndarray], warp: Warp, rows: Features, y: np.ndarray) -> "GaussianProcess":
        tensors, embedding = _embed(theta, rows)
        gram = kernel.covariance(tensors, embedding, embedding)
        eye = torch.eye(len(y), dtype=gram.dtype, device="cpu")
        factor = torch.linalg.cholesky(gram + kernel.noise_variance(tensors) * eye)
        whitener = torch.linalg.solve_triangular(factor, eye, upper=False).numpy()
        return cls(theta, warp, rows, whitener.T @ (whitener @ warp(y)), np.ascontiguousarray(whitener))

    def __call__(self, rows: Features) -> Reading:
        theta, known = _embed(self.theta, self.rows)
        locs, variances = [], []
        for start in range(0, len(rows.standard), _CHUNK_ROWS):
            _, new = _embed(self.theta, rows.take(slice(start, start + _CHUNK_ROWS)))
            cross = kernel.covariance(theta, new, known).numpy()
            explained = np.square(cross @ self.whitener.T).sum(1)
            locs.append(cross @ self.weights)
            variances.append((kernel.variance(theta, new).numpy()[:, 0] - explained).clip(0))
        noise = kernel.noise_variance(theta).item()
        return self.warp.undo(np.concatenate(locs), np.sqrt(np.concatenate(variances) + noise))


class Evidence(nn.Module):
    """−log p(y, θ), up to a constant, with a run for each fold. Folds are padded to one size, and `mask` is 0 there.

    Shapes: `rows` (folds, rows, inputs) three times; `y` and `mask` (folds, rows); `screening` (folds, 1, inputs).
    """

    def __init__(self, prior: dict[str, float], rows: list[Tensor], y: Tensor, mask: Tensor, screening: Tensor) -> None:
        super().__init__()
        self.prior, self.rows, self.y, self.mask, self.screening = prior, rows, y * mask, mask, screening
        self.both = mask[:, :, None] * mask[:, None]
        shapes = {name: (len(y), 1, screening.shape[-1] if name.endswith("_by_input") else 1) for name in prior}
        self.free = nn.ParameterDict({name: y.new_zeros(shape) for name, shape in shapes.items()})

    def theta(self) -> dict[str, Tensor]:
        return dict(self.free) | {"screening": self.screening}

    def forward(self, _step: int) -> Tensor:
        theta = self.theta()
        embedding = kernel.embed(theta, *self.rows)
        gram, noise = kernel.covariance(theta, embedding, embedding), kernel.noise_variance(theta)[:, 0]
        with torch.no_grad():
            padded = gram * self.both
            padded.diagonal(dim1=1, dim2=2).add_(torch.where(self.mask > 0, noise, 1.0))
            factor = torch.linalg.cholesky(padded)
            inverse = torch.cholesky_inverse(factor)
            alpha = inverse @ self.y[..., None]
            value = 0.5 * (alpha[..., 0] * self.y).sum(1) + factor.diagonal(dim1=1, dim2=2).log().sum(1)
            slope = inverse.baddbmm_(alpha, alpha.mT, beta=0.5, alpha=-0.5).mul_(self.both)  # d value / dK
        # Differentiating through the Cholesky factor would give the same gradient at thrice the cost.
        linearised = (slope * gram).sum((1, 2)) + (slope.diagonal(dim1=1, dim2=2) * noise).sum(1)
        penalty = sum(0.5 * (self.free[name] / scale).square().sum((1, 2)) for name, scale in self.prior.items())
        return value + (linearised - linearised.detach()) + penalty


def fit_gaussian_process(
    data: TrainingSet, prior: dict[str, float], steps: int, *, screened: bool, warped: bool
) -> Fitted:
    """A `screened` process centres its prior on the inputs that trees find relevant."""
    order = np.random.default_rng(data.seed).permutation(len(data.y))
    training = [order[data.fold[order] != index][:MAX_ROWS] for index in range(data.fold.max() + 1)]
    warps = [Warp.of(data.y[rows], bend=warped) for rows in training]
    thetas = _tune(data, [rows[:MAX_TUNING_ROWS] for rows in training], warps, prior, data.scaled(steps), screened)

    def condition(theta: dict[str, np.ndarray], warp: Warp, rows: np.ndarray) -> GaussianProcess:
        return GaussianProcess.conditioned(theta, warp, data.rows.take(rows), data.y[rows])

    held_out = [
        condition({name: value[index] for name, value in thetas.items()}, warps[index], training[index])(
            data.rows.take(held)
        )
        for index, (_, held) in enumerate(data.splits())
    ]
    mean = {name: value.mean(0) for name, value in thetas.items()}  # steadier than any one fit
    return Fitted(condition(mean, Warp.of(data.y, bend=warped), order[:MAX_ROWS]), data.out_of_fold(held_out))


def _tune(
    data: TrainingSet,
    training: list[np.ndarray],
    warps: list[Warp],
    prior: dict[str, float],
    steps: int,
    screened: bool,
) -> dict[str, np.ndarray]:
    """Each fold's most probable hyperparameters, stacked."""
    size, inputs = max(map(len, training)), data.rows.standard.shape[1]
    padded = np.stack([np.resize(rows, size) for rows in training])
    weights = np.ones((len(training), inputs))
    if screened:
        weights = np.stack([relevance(data, rows) for rows in training]) + 0.02 / inputs
    evidence = Evidence(
        prior,
        [data.tensor(part, torch.float64) for part in data.rows.take(padded)],
        data.tensor([warp(data.y[rows]) for warp, rows in zip(warps, padded, strict=True)], torch.float64),
        data.tensor([np.arange(size) < len(rows) for rows in training], torch.float64),
        data.tensor(np.sqrt(weights / weights.mean(1, keepdims=True))[:, None], torch.float64),
    )
    optimizer = torch.optim.Adam(evidence.parameters(), _LEARNING_RATE, betas=(0.8, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2.5 * (1 - step / steps)))
    train(evidence, range(steps), None, optimizer, max_epochs=1, runs=len(training), scheduler=schedule)
    return {name: value.detach().cpu().numpy() for name, value in evidence.theta().items()}


def _embed(theta: dict[str, np.ndarray], rows: Features) -> tuple[kernel.Hyperparameters, kernel.Embedding]:
    tensors = {name: torch.tensor(value, device="cpu") for name, value in theta.items()}
    return tensors, kernel.embed(tensors, *(torch.tensor(part, device="cpu") for part in rows))
