"""Tuning a Gaussian process: the posterior mode of its kernel's hyperparameters θ, for all folds in one batch."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor, nn

from probdicom.columns.features import Features
from probdicom.training.trainer import train
from probdicom.views.tabular import kernel
from probdicom.views.tabular.adam import Adam
from probdicom.views.tabular.selection import Run, Selection
from probdicom.views.tabular.training_set import TrainingSet

_LEARNING_RATE, _ADAM_BETAS = 0.5, (0.6, 0.9)
_FULL_STEP_SCALE = 0.7  # a hyperparameter whose prior is narrower than this takes steps that are smaller in proportion
_SCHEDULE_START = 1.6  # the factor on the learning rate falls linearly from this to 0, and is capped at 1
_MIN_WEIGHT = 1e-3  # a lighter label would have so much noise that it swamped the other rows in float32
_PADDING_NOISE = 1e8  # a variance so large that a padding row says nothing about the hyperparameters
_BASE_RELEVANCE = 0.02  # is shared equally among the inputs, so that screening switches none off altogether

# After each failed Cholesky factorisation, the rounding error times 10 to the next of these powers is added to the
# diagonal. A GPU always makes three attempts, which is faster than waiting to hear whether one failed.
_JITTER_POWERS_ON_CPU, _JITTER_POWERS_ON_GPU = (1, 2, 3, 4, 5, 6, 7), (2, 6, 7)


class Sample(NamedTuple):
    """The rows on which each fold's hyperparameters are tuned. The leading axes of every field are (folds, rows).

    The folds are padded to one size, with rows whose `extra_noise` is so large that they do not count.
    """

    rows: kernel.Inputs
    y: Tensor
    weight: Tensor  # a label that counts twice has half the noise variance
    extra_noise: Tensor  # a variance


class Evidence(nn.Module):
    """The loss that tunes the hyperparameters: −log p(y | θ) − log p(θ) up to a constant, for each fold.

    `prior` gives the standard deviation of each hyperparameter's Gaussian prior. `screening` is a fixed factor on each
    input, of shape (folds, 1, inputs). `categories` is the number of columns whose levels have random effects.
    """

    def __init__(self, prior: dict[str, float], screening: Tensor, categories: int) -> None:
        super().__init__()
        folds, _, inputs = screening.shape
        self.shapes = {name: kernel.shape_of(name, inputs, categories) for name in prior}
        self.screening = screening
        scales = torch.cat([screening.new_full(self.shapes[name], scale).flatten() for name, scale in prior.items()])
        # Adam's steps have the same length in every parameter, so a hyperparameter is a parameter times its unit.
        self.units = torch.where(scales < _FULL_STEP_SCALE, scales, 1.0)
        self.scales = scales / self.units
        self.free = nn.Parameter(screening.new_zeros(folds, 1, len(self.scales)))  # all hyperparameters, end to end

    def theta(self) -> dict[str, Tensor]:
        """Return the hyperparameters by name, as the functions of `kernel.py` take them."""
        parts = (self.free * self.units).split([math.prod(shape) for shape in self.shapes.values()], -1)
        pairs = zip(self.shapes.items(), parts, strict=True)
        return {name: part.reshape(len(part), *shape) for (name, shape), part in pairs} | {"screening": self.screening}

    def forward(self, sample: Sample) -> Tensor:
        theta = self.theta()
        gram, surrogate_of = kernel.gram(theta, kernel.embed(theta, sample.rows))
        noise = kernel.noise_variance(theta)[:, 0] / sample.weight
        with torch.no_grad():
            gram.diagonal(dim1=1, dim2=2).add_(noise)
            cholesky = _factor(gram, sample.extra_noise)
            inverse = torch.cholesky_inverse(cholesky).mT
            alpha = inverse @ sample.y[..., None]
            half_log_determinant = cholesky.diagonal(dim1=1, dim2=2).log().sum(1)
            data_loss = 0.5 * (alpha[..., 0] * sample.y).sum(1) + half_log_determinant
            slope = inverse.addcmul_(alpha, alpha.mT, value=-1)  # K⁻¹ − α αᵀ = 2 ∂data_loss / ∂K

        # The surrogate has the gradient of `data_loss`. Differentiating through the Cholesky factor would give the same
        # gradient at three times the cost.
        surrogate = 0.5 * (surrogate_of(slope) + (slope.diagonal(dim1=1, dim2=2) * noise).sum(1))
        gradient_only = surrogate - surrogate.detach()
        prior_loss = 0.5 * (self.free / self.scales).square().sum((1, 2))
        return data_loss + gradient_only + prior_loss


def tune(
    data: TrainingSet,
    runs: list[Run],
    labels: list[np.ndarray],
    prior: dict[str, float],
    steps: int,
    max_rows: int,
    screened: bool,
) -> list[dict[str, np.ndarray]]:
    """Return each run's most probable hyperparameters. `labels` holds all labels as each run standardises them."""
    relevance = np.array([screened * run.relevance + _BASE_RELEVANCE / len(run.relevance) for run in runs])
    screening = np.sqrt(relevance / relevance.mean(1, keepdims=True))  # (runs, inputs); all 1 unless `screened`
    evidence = Evidence(prior, data.tensor(screening[:, None], torch.float32), data.rows.levels.shape[1])

    group = {"params": [evidence.free], "lr": _LEARNING_RATE, "weight_decay": 0.0}
    schedule = np.linspace(_SCHEDULE_START, 0, steps, endpoint=False).clip(max=1)
    sample = _tuning_sample(data, runs, labels, max_rows)
    train(evidence, [sample] * steps, None, Adam([group], _ADAM_BETAS, schedule), max_epochs=1, runs=len(runs))
    theta = {name: value.detach().cpu().double().numpy() for name, value in evidence.theta().items()}
    return [{name: value[index] for name, value in theta.items()} for index in range(len(runs))]


def _tuning_sample(data: TrainingSet, runs: list[Run], labels: list[np.ndarray], max_rows: int) -> Sample:
    """Stack up to `max_rows` of each run's training rows. A run with fewer rows than the others is padded."""
    size = min(max(len(run.kept) for run in runs), max_rows)
    padded_rows = [np.resize(run.kept, size) for run in runs]
    is_real = np.array([np.arange(size) < len(run.kept) for run in runs])
    features_by_run = [run.rows.take(rows) for run, rows in zip(runs, padded_rows, strict=True)]
    features = Features(*map(np.stack, zip(*features_by_run, strict=True)))
    y = [run_labels[rows] for run_labels, rows in zip(labels, padded_rows, strict=True)]
    return Sample(
        rows=kernel.Inputs.of(features, torch.float32, data.device),
        y=data.tensor(is_real * y, torch.float32),
        weight=data.tensor(data.weight[padded_rows].clip(_MIN_WEIGHT), torch.float32),
        extra_noise=data.tensor(_PADDING_NOISE * ~is_real, torch.float32),
    )


def mean_over_folds(thetas: list[dict[str, np.ndarray]], selections: list[Selection]) -> dict[str, np.ndarray]:
    """Average the folds' hyperparameters for the final run, whose selection of inputs is the last of `selections`.

    A fold contributes 0, the prior mean, for an input that it did not select.
    """
    *fold_selections, final = selections
    # Each matrix maps a fold's inputs to the final run's. All runs have the same principal components.
    alignments = [
        block_diag(selection.chosen[:, None] == final.chosen, np.eye(len(selection.gains)))
        for selection in fold_selections
    ]
    mean = {}
    for name in thetas[0]:
        values = [theta[name] for theta in thetas]
        first_axis, second_axis = kernel.axes_of(name)
        if first_axis == "input":
            values = [alignment.T @ value for value, alignment in zip(values, alignments, strict=True)]
        if second_axis == "input" or name == "screening":
            values = [value @ alignment for value, alignment in zip(values, alignments, strict=True)]
        mean[name] = np.mean(values, 0)
    return mean


def _factor(gram: Tensor, extra_noise: Tensor) -> Tensor:
    """Return the Cholesky factor of each matrix in `gram`, which has the shape (folds, rows, rows).

    The diagonals are changed in place: they gain `extra_noise`, and as much jitter as the factorisation needs.
    """
    diagonal = gram.diagonal(dim1=1, dim2=2)
    rounding_error = torch.finfo(gram.dtype).eps * diagonal.sum(1, keepdim=True)
    diagonal.add_(extra_noise + rounding_error)
    for power in _JITTER_POWERS_ON_CPU if gram.is_cpu else _JITTER_POWERS_ON_GPU:
        cholesky, failed = torch.linalg.cholesky_ex(gram.mT)  # LAPACK reads columns, and the matrix is symmetric
        if gram.is_cpu and not failed.any():
            break
        diagonal.add_(rounding_error * 10**power * (failed > 0)[:, None])
    return cholesky
