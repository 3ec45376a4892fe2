"""`DiCoMRegressor`: arrays in, predictions out."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_array, check_random_state, check_scalar, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import nn

from probdicom.consensus import Prior
from probdicom.consensus.potentials import is_gaussian
from probdicom.estimator.methods import Method, parse_method
from probdicom.estimator.predictor import Predictor
from probdicom.estimator.preparation import prepare
from probdicom.estimator.search import KL_WEIGHT, Search, kappa_grid, search_table
from probdicom.objectives.scales import latent_sites
from probdicom.objectives.tempering import TemperedConsensus
from probdicom.training.scope import resolve_device
from probdicom.views.base import Augmentation

PAPER_GRID = (0.01, 0.05, 0.1, 0.5, 1.0)
_CHUNK_ROWS = 8192


class DiCoMRegressor(RegressorMixin, BaseEstimator):
    """Semi-supervised regression by the consensus of several views. NaN in `y` marks an unlabelled row.

    Parameters
    ----------
    method
        "dicom-n-M" (M networks), "dicom-b-M" (one backbone, M branches), their Bayesian versions
        "bayes-n-M" and "bayes-b-M", or "supervised" (one network, labelled rows only). "auto" is the
        recommended method, now "dicom-n-2"; name a method to keep its results across releases.
    views
        Your own modules, one per view, each mapping (rows, inputs) to (rows, targets) in standardised
        units. They are copied, never changed.
    augment
        A function that perturbs a tensor of standardised training rows. None adds the paper's noise.
    prior
        The assumption about noise, from `probdicom.consensus`. None is the paper's.
    kappa_div, kappa_csc
        The weights of diversity (0 to 1) and consistency (0 or more): a value, or several to choose from.
    kl_weight
        The tempering of the Bayesian methods' KL term; 1 is exact Bayes.
    parameter_diversity, feature_diversity
        Mutual learning's α and β, which push Bayesian views' weights and features apart.
    learning_rate, batch_size, max_epochs, patience
        A batch has up to `batch_size` labelled rows and as many unlabelled ones; an epoch is one pass over
        the labelled rows. A run stops after `patience` epochs without a better validation score.
    validation_fraction
        The share of the labels held out to stop training, choose κ and fit the spread.
    random_state, device, verbose
        The seed; "auto", "cpu", "cuda" or "cuda:N"; and whether to show progress on stderr.

    Attributes
    ----------
    kappa_div_, kappa_csc_
        The chosen weights.
    search_
        Arrays with an entry per run: kappa_div, kappa_csc, validation_loss (infinite if the run diverged),
        best_epoch and last_epoch.
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        views: Sequence[nn.Module] | None = None,
        augment: Augmentation | None = None,
        prior: Prior | None = None,
        kappa_div: float | Sequence[float] = PAPER_GRID,
        kappa_csc: float | Sequence[float] = PAPER_GRID,
        kl_weight: float = KL_WEIGHT,
        parameter_diversity: float = 0.0,
        feature_diversity: float = 0.0,
        learning_rate: float = 1e-3,
        batch_size: int = 32,
        max_epochs: int = 2000,
        patience: int = 250,
        validation_fraction: float = 0.1,
        random_state: int | np.random.RandomState | None = None,
        device: str = "auto",
        verbose: bool = True,
    ) -> None:
        self.method = method
        self.views = views
        self.augment = augment
        self.prior = prior
        self.kappa_div = kappa_div
        self.kappa_csc = kappa_csc
        self.kl_weight = kl_weight
        self.parameter_diversity = parameter_diversity
        self.feature_diversity = feature_diversity
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to inputs `X` (rows, inputs) and labels `y`, of shape (rows,) or (rows, targets)."""
        method = parse_method(self.method, self.views, self.augment)
        self._check_settings(method)
        device = resolve_device(self.device)
        prior = self.prior or Prior()
        self.__dict__.pop("_predictor", None)  # a failed fit must not leave an old model behind new column names
        inputs = validate_data(self, X, dtype=[np.float64, np.float32])
        targets, _ = _check_targets(y, len(inputs))
        self._target_shape = targets.shape[1:]
        targets = targets.reshape(len(targets), -1)

        # None must not advance NumPy's global generator.
        random = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        rows, validation, self._scaling, seed = prepare(
            inputs,
            targets,
            self.validation_fraction,
            random,
            device,
            robust=not is_gaussian(prior.label_potential),
            keep_unlabelled=method.n_views > 1,
        )
        grid = kappa_grid(self.kappa_div, self.kappa_csc, method.n_views, len(rows.unlabelled))
        search = Search(
            method=method,
            consensus=TemperedConsensus(prior.view_potential, prior.label_potential),
            kl_weight=self.kl_weight,
            parameter_diversity=self.parameter_diversity,
            feature_diversity=self.feature_diversity,
            learning_rate=self.learning_rate,
            batch_size=self.batch_size,
            max_epochs=self.max_epochs,
            patience=self.patience,
            seed=seed,
            verbose=self.verbose,
        )
        latent_sites(prior, validation.x.cpu(), method.n_views)  # a broken prior fails now, not after training
        views, outcome = search.best_views(grid, rows, validation)
        self._predictor = Predictor.calibrated(views, prior, validation, search.seed, self.verbose)
        self.kappa_div_, self.kappa_csc_ = grid[outcome.score.argmin()].tolist()
        self.search_ = search_table({"kappa_div": grid[:, 0], "kappa_csc": grid[:, 1]}, outcome)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The consensus for each row and, with `return_std`, the standard deviation of a new label around it."""
        inputs = self._check_new_rows(X)
        chunks = [self._predictor(self._scaling.inputs(inputs[rows])) for rows in gen_batches(len(inputs), _CHUNK_ROWS)]
        loc, scale = (torch.cat(parts).numpy() * self._scaling.y_scale for parts in zip(*chunks, strict=True))
        mean = (loc + self._scaling.y_loc).reshape(-1, *self._target_shape)
        if return_std and not np.isfinite(scale).all():
            raise ValueError("The prior's label potential has no finite variance, so there is no standard deviation.")
        return (mean, scale.reshape(mean.shape)) if return_std else mean

    def noise_scales(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The fitted σ_m of the views, (rows, [targets,] M), and σ_y of the label, (rows, [targets]), in y's units."""
        inputs = self._check_new_rows(X)
        scales, y_scale = self._predictor.prior.scales(self._scaling.inputs(inputs))
        units = (self._predictor.spread.numpy() * self._scaling.y_scale).reshape(self._target_shape)
        return np.moveaxis(np.multiply.outer(scales.numpy(), units), 1, -1), np.multiply.outer(y_scale.numpy(), units)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² on the labelled rows."""
        predictions = self.predict(X)
        targets, labelled = _check_targets(y, len(predictions))
        if not labelled.any():
            raise ValueError("No row to score has a label. In cross-validation, shuffle the rows.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[labelled]
        return float(r2_score(targets[labelled], predictions[labelled], sample_weight=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _check_settings(self, method: Method) -> None:
        for name in "batch_size", "max_epochs", "patience":
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        for name, limit in ("learning_rate", math.inf), ("kl_weight", math.inf), ("validation_fraction", 1):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 < float(value) < limit):
                raise ValueError(f"{name} must be a number above 0 and below {limit}; got {value!r}.")
        for name in "parameter_diversity", "feature_diversity":
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise ValueError(f"{name} must be a finite number of at least 0; got {value!r}.")
            if value and not (method.bayesian and method.n_views > 1):
                raise ValueError(f"{name} needs two or more Bayesian views, as in method='bayes-n-2'.")
        if not isinstance(self.prior, Prior | None):
            raise ValueError(f"prior must be an instance of probdicom.consensus.Prior; got {self.prior!r}.")

    def _check_new_rows(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "_predictor")
        return validate_data(self, X, dtype=[np.float64, np.float32], reset=False)


def _check_targets(y: ArrayLike, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """`y` as floats, and which of its rows are labelled."""
    if y is None:
        raise ValueError("DiCoMRegressor requires y to be passed, but the target y is None.")
    if isinstance(y, np.ma.MaskedArray):
        y = np.ma.filled(y.astype(float), np.nan)
    targets = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y")
    if len(targets) != rows:
        raise ValueError(f"X has {rows} rows but y has {len(targets)}. Mark each unlabelled row with NaN in y.")
    missing = np.isnan(targets).reshape(rows, -1)
    partial = np.flatnonzero(missing.any(1) & ~missing.all(1))
    if len(partial):
        raise ValueError(f"Row {partial[0]} of y has some targets but not others; a row needs all or none.")
    return targets, ~missing[:, 0]
