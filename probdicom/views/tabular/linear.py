"""Bayesian linear regression as a view. It averages several priors on the weights, each weighted by its evidence.

The priors expect one of the following:

- small weights on all inputs, after a soft clip of their tails;
- small weights on all inputs, without that clip;
- weights on the principal components that grow as a component's variance falls, as is usual for a spectrum;
- weights on only a few inputs, which forward selection chooses.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from probdicom.columns.features import Features
from probdicom.numerics import principal_axes, undo_soft_clip
from probdicom.views.protocol import Inputs, Reading
from probdicom.views.tabular.random_effects import Effects, read_effects
from probdicom.views.tabular.screening import forward_selection
from probdicom.views.tabular.selection import Run
from probdicom.views.tabular.training_set import Fitted, TrainingSet

_PENALTIES = np.logspace(-10, 1, 34)[:, None]  # the ridge penalties, in units of the inputs' total sum of squares
_SUBSET_SIZES = np.unique(np.geomspace(1, 80, 32).round().astype(int))  # the numbers of inputs in the sparse priors
_COMPONENTS = 60  # the most principal components that the model reads
_EXTRAPOLATION_LIMIT = (
    3.0  # an input is clipped at this many times its largest labelled size, so an outlier does little
)
_MIN_RELATIVE_STD = 1e-5  # added to each component's standard deviation, so that a constant one has a finite prior
_MIN_SQUARED_ERROR = 1e-12  # keeps the log evidence of a perfect fit finite
LOWEST_LOG_EVIDENCE = -1e300  # stands in for −∞, since a softmax of nothing but −∞ is NaN


@dataclass(frozen=True)
class Linear:
    """A fitted linear model, plus the random effects of the categories that have many levels."""

    weights: np.ndarray  # on the soft-clipped inputs, the inputs without that clip, and the principal components
    offset: float
    limits: np.ndarray  # (inputs,): the largest size that each input may have
    effects: Effects

    def __call__(self, inputs: Inputs) -> Reading:
        rows = inputs.features
        design = _design(rows, self.limits, components=len(self.weights) - 2 * len(self.limits))
        return Reading(design @ self.weights + self.offset + read_effects(self.effects, rows).sum(1))


def fit_linear(data: TrainingSet) -> Fitted:
    """Fit the linear model without each fold, and then with every label."""
    *fold_models, final = [_fit(data.rows.take(run.kept), data.weight[run.kept], run) for run in data.runs]
    held_out = [model(data.inputs(run.held)) for model, run in zip(fold_models, data.runs[:-1], strict=True)]
    return Fitted(final, data.out_of_fold(held_out))


def ridge(X: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the log evidence of Bayesian ridge regression, up to a constant, and the posterior mean of its weights.

    `X` and `y` must be centred. The noise variance is integrated out under Jeffreys's prior, and the penalty is summed
    out over a grid.
    """
    eigenvalues, axes = principal_axes(X)  # of XᵀX
    if not len(eigenvalues):
        return -np.inf, np.zeros(X.shape[1])
    penalties = _PENALTIES * eigenvalues.sum()  # (penalties, 1)
    projections = axes @ (y @ X)
    explained = projections**2 / eigenvalues  # the sum of squares that least squares explains along each axis
    least_squares_error = max(y @ y - explained.sum(), 0)
    shrinkage_error = (explained * penalties / (eigenvalues + penalties)).sum(1)
    squared_error = least_squares_error + shrinkage_error + _MIN_SQUARED_ERROR
    log_determinant = np.log1p(eigenvalues / penalties).sum(1)
    log_evidence = -0.5 * log_determinant - 0.5 * (len(y) - 1) * np.log(squared_error)
    weights_along_axes = projections / (eigenvalues + penalties)  # (penalties, axes)
    return logsumexp(log_evidence), softmax(log_evidence) @ weights_along_axes @ axes


def _fit(rows: Features, weight: np.ndarray, run: Run) -> Linear:
    """Fit the model to one run's training `rows`, with the categories' random effects unless it is likelier without.

    The effects were fitted with a cruder linear model, and may have absorbed some of the linear trend.
    """
    options = [run.selection.effects, ()] if run.selection.effects else [()]
    return max((_fit_given(effects, rows, weight, run) for effects in options), key=lambda fitted: fitted[0])[1]


def _fit_given(effects: Effects, rows: Features, weight: np.ndarray, run: Run) -> tuple[float, Linear]:
    """Return the log evidence and the model, after taking the `effects` out of the labels."""
    inputs = rows.standard.shape[1]
    limits = _EXTRAPOLATION_LIMIT * np.abs(undo_soft_clip(rows.standard)).max(0)
    X = _design(rows, limits, _COMPONENTS)
    y = run.y[run.kept] - read_effects(effects, rows).sum(1)
    x_mean, y_mean = np.average(X, 0, weight), np.average(y, 0, weight)
    X = (X - x_mean) * np.sqrt(weight)[:, None]
    y = (y - y_mean) * np.sqrt(weight)

    component_stds = X[:, 2 * inputs :].std(0)
    component_scales = (component_stds + _MIN_RELATIVE_STD * component_stds.max(initial=1)) ** -0.5
    picks = np.array(forward_selection(X[:, :inputs], y), dtype=np.intp)
    sizes = _SUBSET_SIZES[: np.searchsorted(_SUBSET_SIZES, len(picks), "right")]
    # Each prior is its columns of X, the standard deviations of their weights, and its log probability. The sparse
    # priors together are as probable as one of the others, and share that evenly among sizes and then among subsets.
    priors = [
        (np.arange(inputs), 1.0, 0.0),
        (np.arange(inputs, 2 * inputs), 1.0, 0.0),
        (np.arange(2 * inputs, X.shape[1]), component_scales, 0.0),
        *((picks[:size], 1.0, -_log_binomial(inputs, size) - np.log(len(sizes))) for size in sizes),
    ]
    log_posterior = np.zeros(len(priors))
    weights_by_prior = np.zeros((len(priors), X.shape[1]))
    for index, (columns, scales, log_prior) in enumerate(priors):
        log_evidence, scaled_weights = ridge(X[:, columns] * scales, y)
        log_posterior[index] = log_evidence + log_prior
        weights_by_prior[index, columns] = scaled_weights * scales
    weights = softmax(log_posterior.clip(LOWEST_LOG_EVIDENCE)) @ weights_by_prior

    # The run standardised its labels, which is undone here.
    offset = float(run.loc + run.scale * (y_mean - x_mean @ weights))
    effects = tuple(run.scale * effect for effect in effects)
    return logsumexp(log_posterior), Linear(run.scale * weights, offset, limits, effects)


def _design(rows: Features, limits: np.ndarray, components: int) -> np.ndarray:
    """Return the design matrix: the soft-clipped inputs, the inputs within ±`limits`, and the principal components."""
    within_limits = undo_soft_clip(rows.standard).clip(-limits, limits)
    return np.hstack([rows.standard, within_limits, rows.principal[:, :components]])


def _log_binomial(inputs: int, size: int) -> float:
    """Return the logarithm of the number of ways to choose `size` of the `inputs`."""
    return float(gammaln(inputs + 1) - gammaln(size + 1) - gammaln(inputs - size + 1))
