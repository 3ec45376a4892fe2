"""`DiCoMRegressor`: a table in, predictions out."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from probdicom.consensus import Prior
from probdicom.estimator import inputs, storage
from probdicom.estimator.ensemble import Ensemble, choose, fit_ensembles
from probdicom.estimator.held_out import HeldOut, root_mean_square
from probdicom.estimator.paper import PaperModel, fit_paper
from probdicom.estimator.settings import check_settings
from probdicom.minimums import check_label_count
from probdicom.training.scope import resolve_device
from probdicom.views.neural.base import Augmentation
from probdicom.views.neural.search import KL_WEIGHT
from probdicom.views.tabular.catalogue import BUILT_IN

PAPER_GRID = (0.01, 0.05, 0.1, 0.5, 1.0)


class DiCoMRegressor(RegressorMixin, BaseEstimator):
    """Semi-supervised regression by the consensus of several views. NaN in `y` marks an unlabelled row.

    Parameters
    ----------
    method
        "auto" joins Gaussian processes, trees and networks, and may improve from release to release.
        The paper's methods are "dicom-n-M" (M networks), "dicom-b-M" (one backbone, M branches), their
        Bayesian versions "bayes-n-M" and "bayes-b-M", and "supervised" (one network, labelled rows only).
    views
        With "auto", scikit-learn regressors to add to its views. With a paper's method, your own modules,
        one per view, from (rows, inputs) to (rows, targets) in standardised units. Both are copied.
    effort
        For "auto": a factor on its numbers of steps and trees. 0.1 gives a quick, rough fit.
    random_state, device, verbose
        The seed; "auto", "cpu", "cuda" or "cuda:N"; and whether to show progress on stderr.

    The rest are for the paper's methods.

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

    Attributes
    ----------
    held_out_rmse_
        The error on labels that were held out. With several targets, this and the next two have one more axis.
    views_
        For "auto": arrays with an entry per view: view (its name), weight and held_out_rmse.
    unlabelled_gain_
        For "auto": the share by which the unlabelled rows lowered `held_out_rmse_`; 0 if they were left unused.
    kappa_div_, kappa_csc_
        For the paper's methods: the chosen weights.
    search_
        For the paper's methods: arrays with an entry per run: kappa_div, kappa_csc, validation_loss (infinite
        if the run diverged), best_epoch and last_epoch.
    notes_
        On a loaded model: what was given to `save`.
    """

    _model: Ensemble | PaperModel

    def __init__(
        self,
        method: str = "auto",
        *,
        views: Sequence[Any] | None = None,
        effort: float = 1.0,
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
        self.effort = effort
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

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit to an array or DataFrame `X` and labels `y`, of shape (rows,) or (rows, targets).

        Rows with the same value in `groups` are held out together, so that errors and intervals hold for new groups.
        """
        check_settings(self)
        device = resolve_device(self.device)
        for name in [name for name in vars(self) if name.endswith("_") or name == "_model"]:
            delattr(self, name)  # a failed fit must not leave an old model behind new column names
        # None must not advance NumPy's global generator.
        random = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        rows = self._rows(X, reset=True)
        targets, labelled = inputs.check_targets(y, len(rows))
        self._target_shape = targets.shape[1:]
        targets = targets.reshape(len(targets), -1)
        check_label_count(int(labelled.sum()))

        if self.method == "auto":
            inputs.warn_of_wild_labels(targets, labelled)
            numbered = inputs.check_groups(groups, labelled)
            fits = fit_ensembles(rows, targets, numbered, self.views or (), self.effort, random, device, self.verbose)
            self._model = choose(fits)
            self._describe(self._model, alone=fits[0])
        else:
            if groups is not None:
                raise ValueError(f"groups needs method='auto'; {self.method!r} holds out rows at random.")
            self._model, self.search_ = fit_paper(self, rows, targets, random, device)
            best = self.search_["validation_loss"].argmin()
            self.kappa_div_, self.kappa_csc_ = (self.search_[name][best].item() for name in ("kappa_div", "kappa_csc"))
        self.held_out_rmse_ = self._by_target(root_mean_square(self._model.residuals.errors))
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The consensus for each row and, with `return_std`, the standard deviation of a new label around it."""
        mean, std = self._predict(X, spread=return_std)
        return (self._by_target(mean), self._by_target(std)) if return_std else self._by_target(mean)

    def predict_interval(self, X: ArrayLike, level: float = 0.9) -> np.ndarray:
        """Bounds that hold about `level` of new labels like the known ones. Shape: (rows, [targets,] 2)."""
        check_is_fitted(self, "_model")
        multiplier = self._model.residuals.multiplier(level)
        mean, std = self._predict(X, spread=True)
        return np.stack([self._by_target(mean + sign * multiplier * std) for sign in (-1, 1)], -1)

    def held_out(self, level: float | None = 0.9) -> HeldOut:
        """Predictions of labelled rows by views that had not seen them. `level=None` leaves the bounds NaN.

        "auto" holds out every label in turn; the paper's methods have only their validation rows.
        """
        check_is_fitted(self, "_model")
        return self._model.residuals.held_out(level, self._target_shape)

    def encode(self, X: ArrayLike) -> np.ndarray:
        """`X` as the finite, standardised numbers that the views read. Its columns may change between releases."""
        rows = self._rows(X)
        if isinstance(self._model, Ensemble):
            return self._model.features(rows).standard
        return self._model.scaling.inputs(rows).numpy()

    def noise_scales(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The fitted σ_m of the views, (rows, [targets,] M), and σ_y of the label, (rows, [targets]), in y's units."""
        rows = self._rows(X)
        if not isinstance(self._model, PaperModel):
            raise ValueError("noise_scales is for the paper's methods. With method='auto', see views_.")
        return self._model.noise_scales(rows, self._target_shape)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² on the labelled rows."""
        predictions = self.predict(X)
        targets, labelled = inputs.check_targets(y, len(predictions))
        if not labelled.any():
            raise ValueError("No row to score has a label. In cross-validation, shuffle the rows.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[labelled]
        return float(r2_score(targets[labelled], predictions[labelled], sample_weight=weights))

    def save(self, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
        """Write the fitted model, and any `notes` that JSON can hold, to one file for `probdicom.load`.

        The file holds the labels, the labelled rows' inputs, and the categories and words that repeat.
        """
        check_is_fitted(self, "_model")
        storage.save(self, path, getattr(self, "notes_", None) if notes is None else notes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.input_tags.allow_nan = self.method == "auto"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _rows(self, X: ArrayLike, reset: bool = False) -> Any:
        """A DataFrame for an `Ensemble`, and an array for a `PaperModel`."""
        X = inputs.with_text_names(X)
        if not reset:
            check_is_fitted(self, "_model")
            X = inputs.match_columns(X, getattr(self, "feature_names_in_", None))
        floats = [np.float64, np.float32]
        if not (self.method == "auto" if reset else isinstance(self._model, Ensemble)):
            return validate_data(self, X, dtype=floats, reset=reset)
        if isinstance(X, pd.DataFrame):
            return validate_data(self, inputs.check_frame(X), skip_check_array=True, reset=reset)
        return pd.DataFrame(
            validate_data(self, X, dtype=floats, ensure_all_finite="allow-nan", reset=reset), copy=False
        )

    def _predict(self, X: ArrayLike, spread: bool) -> tuple[np.ndarray, np.ndarray]:
        rows = self._rows(X)
        mean, std = self._model(rows, self.verbose)
        if spread and not np.isfinite(std).all():
            raise ValueError("The prior's label potential has no finite variance, so there is no standard deviation.")
        return mean, std

    def _describe(self, chosen: Ensemble, alone: Ensemble) -> None:
        committees, observed = chosen.committees, chosen.residuals.observed
        errors = np.stack([committee.held_out_views for committee in committees], -1) - observed[:, None]
        self.views_ = {
            "view": np.array([*BUILT_IN, *(type(view).__name__ for view in self.views or ())]),
            "weight": self._by_target(np.column_stack([committee.weights for committee in committees])),
            "held_out_rmse": self._by_target(root_mean_square(errors)),
        }
        before, after = (root_mean_square(fit.residuals.errors) for fit in (alone, chosen))
        self.unlabelled_gain_ = self._by_target((before - after) / np.where(before > 0, before, 1))

    def _by_target(self, values: np.ndarray) -> Any:
        """(..., targets), without that axis if `y` had none."""
        shaped = values.reshape(values.shape[:-1] + self._target_shape)
        return shaped if shaped.ndim else shaped.item()


def load(path: str | os.PathLike[str]) -> DiCoMRegressor:
    """The model that `DiCoMRegressor.save` wrote. Loading runs no code from the file."""
    return storage.load(DiCoMRegressor(), path)
