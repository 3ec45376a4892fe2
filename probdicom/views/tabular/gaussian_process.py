"""Gaussian process regression as a view. `kernel.py` defines the kernel, and `kernel_tuning.py` tunes it.

Each fold has separate hyperparameters, tuned without its labels. Shared ones would leak those labels into its held-out
predictions.

With many labels the kernel is flexible, and has hundreds of hyperparameters. No one estimate of those is reliable, so
the process then predicts by the average of the posterior means under each fold's estimate.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.linalg import cho_solve
from sklearn.metrics import pairwise_distances_argmin
from torch import Tensor

from probdicom.columns.features import Features
from probdicom.numerics import loc_and_scale
from probdicom.views.protocol import Inputs, Reading
from probdicom.views.tabular import kernel
from probdicom.views.tabular.kernel_tuning import mean_over_folds, tune
from probdicom.views.tabular.selection import Run, Selection
from probdicom.views.tabular.training_set import Fitted, FoldEnsemble, TrainingSet

# The cost is cubic in the number of labels, so a process is tuned and conditioned on samples of at most these sizes.
MAX_TUNING_ROWS, MAX_ROWS = 500, 2000
_FLEXIBLE_TUNING_ROWS, _FLEXIBLE_STEPS = 1000, 30  # at an effort of 1
_MEAN_ROWS = 4000  # likewise, for a flexible kernel's mean. Unlike its standard deviation, that stores no matrix
_CHUNK_ROWS = 512  # are predicted at once, which bounds the memory
_TYPICAL_STD_ROWS = 64  # the unlabelled rows on which a process's typical standard deviation is measured


@dataclass(frozen=True)
class Standardiser:
    """Maps the labels that one process is given to zero mean and unit variance, and its predictions back."""

    loc: float
    scale: float

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return (y - self.loc) / self.scale

    def undo(self, mean: np.ndarray, std: np.ndarray) -> Reading:
        return Reading(self.loc + self.scale * mean, self.scale * std)


@dataclass(frozen=True)
class PosteriorMean:
    """The mean of a `GaussianProcess`, which takes far less time and memory than its standard deviation."""

    theta: dict[str, np.ndarray]
    standardiser: Standardiser
    rows: Features
    weights: np.ndarray

    @classmethod
    def conditioned(
        cls, theta: dict[str, np.ndarray], standardiser: Standardiser, rows: Features, y: np.ndarray, weight: np.ndarray
    ) -> "PosteriorMean":
        """Condition the prior on the labels `y` of the `rows`. A label's noise variance is divided by its `weight`."""
        weights = cho_solve((_label_cholesky(theta, rows, weight).numpy(), True), standardiser(y))
        return cls(theta, standardiser, rows, weights)

    def __call__(self, rows: Features) -> Reading:
        means = [covariance @ self.weights for covariance, _ in _covariances(self.theta, rows, self.rows)]
        return Reading(self.standardiser.loc + self.standardiser.scale * np.concatenate(means))


@dataclass(frozen=True)
class GaussianProcess:
    """The exact posterior of a Gaussian process, given the labels of the training `rows`."""

    theta: dict[str, np.ndarray]  # the kernel's hyperparameters
    standardiser: Standardiser
    rows: Features
    weights: np.ndarray  # K⁻¹ y, where K is the covariance of the training labels, noise included
    whitener: np.ndarray  # L⁻¹, where K = L Lᵀ

    @classmethod
    def conditioned(
        cls, theta: dict[str, np.ndarray], standardiser: Standardiser, rows: Features, y: np.ndarray, weight: np.ndarray
    ) -> "GaussianProcess":
        """Condition the prior on the labels `y` of the `rows`. A label's noise variance is divided by its `weight`."""
        cholesky = _label_cholesky(theta, rows, weight)
        identity = torch.eye(len(y), dtype=cholesky.dtype, device="cpu")
        whitener = torch.linalg.solve_triangular(cholesky, identity, upper=False).numpy()
        weights = whitener.T @ (whitener @ standardiser(y))
        return cls(theta, standardiser, rows, weights, np.ascontiguousarray(whitener))

    def __call__(self, rows: Features) -> Reading:
        """Return the predictive mean and standard deviation of a new label on each row."""
        means, variances = [], []
        for cross_covariance, prior_variance in _covariances(self.theta, rows, self.rows):
            explained_variance = np.square(cross_covariance @ self.whitener.T).sum(1)
            means.append(cross_covariance @ self.weights)
            variances.append((prior_variance - explained_variance).clip(0))
        std = np.sqrt(np.concatenate(variances) + kernel.noise_variance(_tensors(self.theta)).item())
        return self.standardiser.undo(np.concatenate(means), std)


class KernelMatrix(NamedTuple):
    """A Gaussian process's prior among some rows."""

    covariance: np.ndarray  # (rows, rows), of the function's values
    noise_variance: float  # of a label
    points: np.ndarray  # (rows, inputs): the rows' normal scores in the inputs that the process reads


@dataclass(frozen=True)
class TunedKernel:
    """The prior covariance of a Gaussian process on a selection of the features."""

    selection: Selection
    theta: dict[str, np.ndarray]

    def __call__(self, rows: Features, others: Features) -> np.ndarray:
        """Both have been through the `selection`. Shape: (rows, others)."""
        (theta, first), (_, second) = _embed(self.theta, rows), _embed(self.theta, others)
        return kernel.covariance(theta, first, second).numpy()


@dataclass(frozen=True)
class ProcessPredictor:
    """A Gaussian process on a selection of the features."""

    selection: Selection
    process: GaussianProcess
    averaged: FoldEnsemble | None = None  # for a flexible kernel: the means under each fold's hyperparameters

    def __call__(self, inputs: Inputs) -> Reading:
        reading = self.process(self.selection(inputs.features))
        return reading if self.averaged is None else Reading(self.averaged(inputs).loc, reading.scale)

    def distances(self, rows: Features, others: Features) -> np.ndarray:
        """Return the prior deviation of the difference between the function's values on two rows, for each pair."""
        (theta, first), (_, second) = (_embed(self.process.theta, self.selection(each)) for each in (rows, others))
        variances = kernel.variance(theta, first) + kernel.variance(theta, second).mT
        return (variances - 2 * kernel.covariance(theta, first, second)).clamp(min=0).sqrt().numpy()

    def leave_out_errors(self, rows: Features) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from groups of some labelled `rows` to each row's error if its group is left out.

        The errors of a group g are (K⁻¹)_gg⁻¹ (K⁻¹ y)_g. Any of the `rows` that the process did not learn from gets 0.
        """
        process, precision = self.process, self.process.whitener.T @ self.process.whitener
        learned = pairwise_distances_argmin(process.rows.standard, self.selection(rows).standard)

        def errors_of(groups: np.ndarray) -> np.ndarray:
            errors = np.zeros(len(groups))
            for members in pd.Series(groups[learned]).groupby(groups[learned]).indices.values():
                errors[learned[members]] = np.linalg.solve(
                    precision[np.ix_(members, members)], process.weights[members]
                )
            return errors

        return errors_of

    def kernel_matrix(self, new: Features) -> KernelMatrix:
        """Return the prior covariance among the process's training rows followed by the `new` rows."""
        rows = Features(*map(np.concatenate, zip(self.process.rows, self.selection(new), strict=True)))
        theta, points = _embed(self.process.theta, rows)
        covariance = kernel.covariance(theta, points, points).numpy()
        return KernelMatrix(covariance, kernel.noise_variance(theta).item(), rows.ranked)


def fit_gaussian_process(data: TrainingSet, prior: dict[str, float], steps: int, *, screened: bool) -> Fitted:
    """Fit a Gaussian process without each fold, and one with every label.

    The hyperparameters take `steps` gradient steps toward their posterior mode under the `prior`. A `screened` process
    centres that prior on the inputs that trees find relevant.
    """
    growth = min(data.effort, data.effort ** (1 / 3))  # of the samples; above 1, the time keeps pace with the effort
    tuning_rows = max(round(_FLEXIBLE_TUNING_ROWS * growth), MAX_TUNING_ROWS)
    # With fewer labels to tune on, the flexible kernel takes longer and gains nothing.
    if is_flexible := min(len(data.y), tuning_rows) > MAX_TUNING_ROWS:
        prior, steps = prior | kernel.FLEXIBLE_PRIOR, _FLEXIBLE_STEPS
    order = np.random.default_rng(data.seed).permutation(len(data.y))
    runs = [_run_for_process(data, run, order[data.fold[order] != index]) for index, run in enumerate(data.runs)]
    standardisers = [Standardiser(*map(float, loc_and_scale(data.y[run.kept], data.weight[run.kept]))) for run in runs]
    labels = [standardiser(data.y) for standardiser in standardisers[:-1]]
    # Stopping early regularises the hyperparameters, so an effort above 1 adds no steps.
    thetas = tune(data, runs[:-1], labels, prior, min(data.scaled(steps), steps), tuning_rows, screened)
    # The last run has every label. It takes the mean of the folds' hyperparameters, which varies less than any one fit.
    thetas.append(mean_over_folds(thetas, [run.selection for run in runs]))

    unlabelled = data.unlabelled.take(slice(_TYPICAL_STD_ROWS))
    readings, typical_stds = [], []
    for theta, standardiser, run in zip(thetas, standardisers, runs, strict=True):
        process = GaussianProcess.conditioned(
            theta, standardiser, run.rows.take(run.kept), data.y[run.kept], data.weight[run.kept]
        )
        typical_stds.append(_typical_std(process, run.selection(unlabelled)))
        if len(run.held):
            readings.append(process(run.rows.take(run.held)))

    # With few labels, the processes differ in the general size of their standard deviations. New rows meet only the
    # last process, so the held-out standard deviations are rescaled to match it.
    *fold_stds, final_std = typical_stds
    held_out = [
        Reading(reading.loc, np.asarray(reading.scale) * final_std / fold_std)
        for reading, fold_std in zip(readings, fold_stds, strict=True)
    ]
    kernels = tuple(TunedKernel(run.selection, theta) for run, theta in zip(runs, thetas, strict=True))
    averaged = None
    if is_flexible:
        mean_rows = max(round(_MEAN_ROWS * growth), MAX_ROWS)
        averaged, held_out = _averaged_means(data, runs, kernels, standardisers, held_out, order, mean_rows)
    return Fitted(ProcessPredictor(runs[-1].selection, process, averaged), data.out_of_fold(held_out), kernels=kernels)


def _averaged_means(
    data: TrainingSet,
    runs: Sequence[Run],
    kernels: Sequence[TunedKernel],
    standardisers: Sequence[Standardiser],
    held_out: Sequence[Reading],
    order: np.ndarray,
    mean_rows: int,
) -> tuple[FoldEnsemble, list[Reading]]:
    """Condition each fold's kernel on up to `mean_rows` labels, in that `order`. A mean costs less than a variance.

    Returns the average of those posterior means, and the folds' `held_out` readings with means from as many labels.
    """
    members, readings = [], list(held_out)
    for index, (run, tuned) in enumerate(zip(runs[:-1], kernels, strict=False)):
        # If the labels are too many, each fold's kernel gets another sample of them.
        rows = np.roll(order, index * len(order) // len(readings))
        members.append(_posterior_mean(data, tuned, standardisers[-1], rows[:mean_rows]))
        if len(kept := rows[data.fold[rows] != index][:mean_rows]) > len(run.kept):
            without_fold = _posterior_mean(data, tuned, standardisers[index], kept)
            readings[index] = readings[index]._replace(loc=without_fold(run.rows.take(run.held)).loc)
    return FoldEnsemble(tuple(run.selection for run in runs[:-1]), tuple(members)), readings


def _posterior_mean(
    data: TrainingSet, tuned: TunedKernel, standardiser: Standardiser, rows: np.ndarray
) -> PosteriorMean:
    """Condition the kernel on the labels of those `rows`."""
    features = tuned.selection(data.rows.take(rows))
    return PosteriorMean.conditioned(tuned.theta, standardiser, features, data.y[rows], data.weight[rows])


def _typical_std(process: GaussianProcess, rows: Features) -> float:
    """Return the median predictive standard deviation on the `rows`, or 1 if there are none."""
    if not len(rows.standard):
        return 1.0
    return float(np.median(np.asarray(process(rows).scale)))


def _run_for_process(data: TrainingSet, run: Run, shuffled_rows: np.ndarray) -> Run:
    """Limit a run to `MAX_ROWS` training rows, and drop its random effects, for which the kernel has a term."""
    selection = replace(run.selection, effects=())
    return run._replace(kept=shuffled_rows[:MAX_ROWS], selection=selection, rows=selection(data.rows))


def _label_cholesky(theta: dict[str, np.ndarray], rows: Features, weight: np.ndarray) -> Tensor:
    """Return L, where L Lᵀ is the covariance of the labels of the `rows`, noise included."""
    gram = torch.from_numpy(np.vstack([covariance for covariance, _ in _covariances(theta, rows, rows)]))
    gram.diagonal().add_(kernel.noise_variance(_tensors(theta))[0] / torch.from_numpy(weight))
    return torch.linalg.cholesky(gram)


def _covariances(
    theta: dict[str, np.ndarray], rows: Features, training: Features
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each chunk of the `rows`, yield their prior covariance with the `training` rows, and their prior variance."""
    tensors, embedded = _embed(theta, training)
    for start in range(0, len(rows.standard), _CHUNK_ROWS):
        _, new = _embed(theta, rows.take(slice(start, start + _CHUNK_ROWS)))
        yield kernel.covariance(tensors, new, embedded).numpy(), kernel.variance(tensors, new).numpy()[:, 0]


def _tensors(theta: dict[str, np.ndarray]) -> kernel.Hyperparameters:
    return {name: torch.tensor(value, device="cpu") for name, value in theta.items()}


def _embed(theta: dict[str, np.ndarray], rows: Features) -> tuple[kernel.Hyperparameters, kernel.Embedding]:
    """Return the hyperparameters as tensors, and the rows in the kernel's coordinates, in float64 on the CPU."""
    tensors = _tensors(theta)
    return tensors, kernel.embed(tensors, kernel.Inputs.of(rows, torch.float64, "cpu"))
