"""`DiCoMRegressor`: a table in, predictions out."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from probdicom.blanks.cautions import cautions
from probdicom.consensus import Prior
from probdicom.encoding.column_groups import ColumnGroups
from probdicom.encoding.detected import Detections
from probdicom.estimator import estimation, fitting, inputs, storage, suggestion
from probdicom.estimator.gain import paired_gain
from probdicom.estimator.held_out import HeldOut, root_mean_square
from probdicom.estimator.job import Job
from probdicom.estimator.model import Model
from probdicom.estimator.predictive import ErrorShape, Predictive
from probdicom.estimator.settings import method_of
from probdicom.minimums import check_label_count
from probdicom.training.scope import resolve_device
from probdicom.views.neural.base import Augmentation
from probdicom.views.neural.search import KL_WEIGHT
from probdicom.views.readings import Readings, Trained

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
    prior
        The assumption about noise: one from `probdicom.consensus`, or your own. None is the method's.
    column_groups
        The table's instruments, as in {"nir": [...], "lab": [...]}: columns by name, or by position in an array.
        Each group gets views of its own, and the unlabelled rows teach them to agree.
    effort
        For "auto": a factor on its numbers of steps and trees. 0.1 gives a quick, rough fit.
    random_state, device, verbose
        The seed; "auto", "cpu", "cuda" or "cuda:N"; and whether to show progress on stderr.

    The rest are for the paper's methods.

    augment
        A function that perturbs a tensor of standardised training rows, or a list with one for each view.
        None adds the paper's noise.
    train_with_prior
        Train the views a second time, at the scales that `prior` found for the first ones.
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
        Arrays with an entry per view: view (its name), weight (its mean over the held-out rows) and held_out_rmse.
    unlabelled_gain_, unlabelled_gain_interval_
        For "auto": the share by which the unlabelled rows lowered `held_out_rmse_`, and the ends of its 95 % interval.
        They take a second fit, which is made when one is first asked for or saved.
    kappa_div_, kappa_csc_
        For the paper's methods: the chosen weights.
    search_
        For the paper's methods: arrays with an entry per run: kappa_div, kappa_csc, validation_loss (infinite
        if the run diverged), best_epoch and last_epoch.
    notes_
        On a loaded model: what was given to `save`.
    """

    _model: Model
    _without_blanks: Callable[[], Model] | None

    def __init__(
        self,
        method: str = "auto",
        *,
        views: Sequence[Any] | None = None,
        column_groups: ColumnGroups | None = None,
        effort: float = 1.0,
        augment: Augmentation | None = None,
        prior: Prior | None = None,
        train_with_prior: bool = False,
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
        self.column_groups = column_groups
        self.effort = effort
        self.augment = augment
        self.prior = prior
        self.train_with_prior = train_with_prior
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

    @torch.inference_mode(False)  # which also lifts a caller's no_grad
    def fit(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, *, time: ArrayLike | None = None
    ) -> Self:
        """Fit to an array or DataFrame `X` and labels `y`, of shape (rows,) or (rows, targets).

        Rows with the same value in `groups` are held out together, so that errors and intervals hold for new groups.
        With `time`, each row's date or number, stretches of it are; and if the blanks come after the labels, the
        intervals are calibrated by predicting later labels from earlier ones.
        """
        method, device = method_of(self), resolve_device(self.device)
        for name in [
            name for name in vars(self) if name.endswith("_") or name in ("_model", "_without_blanks", "_gain")
        ]:
            delattr(self, name)  # a failed fit must not leave an old model behind new column names
        # None must not advance NumPy's global generator.
        random = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        rows = self._rows(X, reset=True)
        targets, labelled = inputs.check_targets(y, len(rows))
        self._target_shape = targets.shape[1:]
        targets = targets.reshape(len(targets), -1)
        check_label_count(int(labelled.sum()))
        inputs.warn_of_wild_labels(targets, labelled)
        times = inputs.check_times(time, groups, labelled)
        numbered = inputs.check_groups(groups, labelled) if times is None else inputs.check_stretches(times[labelled])

        detections = Detections.of(rows)
        job = Job(method, detections(rows), targets, numbered, random, device, self.verbose)
        model, trained, alone = fitting.fit(job, times)
        self._model = replace(model, detections=detections)
        self._describe(trained)
        if method.reports_gain:
            self._without_blanks = None if labelled.all() else alone.run_again
        return self

    @cached_property
    def unlabelled_gain_(self) -> Any:
        return self._by_target(self._gain[0])

    @cached_property
    def unlabelled_gain_interval_(self) -> np.ndarray:
        return np.stack([self._by_target(end) for end in self._gain[1:]], -1)

    @cached_property
    def _gain(self) -> np.ndarray:
        if not hasattr(self, "_without_blanks"):
            raise AttributeError("unlabelled_gain_ needs a fitted model of method='auto'.")
        alone = self._model if self._without_blanks is None else self._without_blanks()
        return paired_gain(alone.residuals.errors, self._model.residuals.errors, self._model.residuals.group)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The consensus for each row and, with `return_std`, the standard deviation of a new label around it."""
        mean, std = self._predict(X)
        if return_std and not all(consensus.has_variance for consensus in self._model.consensus):
            raise ValueError("The prior's label potential has no finite variance, so there is no standard deviation.")
        return (self._by_target(mean), self._by_target(std)) if return_std else self._by_target(mean)

    def predict_interval(self, X: ArrayLike, level: float = 0.9) -> np.ndarray:
        """Bounds that hold about `level` of new labels like the known ones. Shape: (rows, [targets,] 2)."""
        check_is_fitted(self, "_model")
        self._model.residuals.check(level)
        offsets = self._model.calibration.offsets(self._model.calibration.quantile(level))
        mean, std = self._predict(X)
        return np.stack([self._by_target(mean + offset * std) for offset in offsets], -1)

    def cautions(self, X: ArrayLike) -> np.ndarray:
        """For each row, "" or a short reason not to trust its interval, which names the column."""
        rows = self._rows(X)
        return cautions(self._model.departures(rows, self.verbose), rows.columns)

    def predictive(self, X: ArrayLike) -> Predictive:
        """A new label's distribution for each row, with `mean`, `sample`, `cdf`, `icdf` and `log_prob`, in y's units.

        It is calibrated as `predict_interval` is, and its central 90 % is that interval.
        """
        mean, std = self._predict(X)
        shapes = [ErrorShape.of(self._model.calibration, target) for target in range(mean.shape[1])]
        return Predictive(self._by_target(mean), self._by_target(std), shapes)

    def predict_views(self, X: ArrayLike) -> np.ndarray:
        """Each view's own prediction, in the order of `views_`. Shape: (rows, [targets,] M)."""
        return self._by_view(Model.predictions, X)

    def to_arviz(self, *, draws: int = 300, chains: int = 2, seed: int = 0) -> Any:
        """Draws of the prior's sites, by NUTS, with the log likelihood and predictive draws of the held-out labels.

        The sites are in standardised units, and the labels, called "y", in their own.
        """
        from probdicom.estimator.posterior import to_arviz  # ArviZ takes seconds to import

        check_is_fitted(self, "_model")
        for name, count in ("draws", draws), ("chains", chains):
            check_scalar(count, name, Integral, min_val=4 if name == "draws" else 1)
        return to_arviz(self._model, bool(self._target_shape), draws, chains, seed, self.verbose)

    def held_out(self, level: float | None = 0.9) -> HeldOut:
        """Predictions of labelled rows by views that had not seen them. `level=None` leaves the bounds NaN.

        "auto" holds out every label in turn; the paper's methods have only their validation rows.
        """
        check_is_fitted(self, "_model")
        return self._model.residuals.held_out(level, self._target_shape)

    def suggest(self, X: ArrayLike, count: int, y: ArrayLike | None = None) -> np.ndarray:
        """Positions of the `count` rows of `X` to label next, best first; or of all its blanks, if there are fewer.

        `y` says which rows have labels. It is not needed for the table that was fitted, or for one of blanks alone.
        Before `fit`, the picks spread over the inputs.
        """
        model = getattr(self, "_model", None)
        rows = self._rows(X) if model else DiCoMRegressor()._rows(X, reset=True)
        rows = rows if model else Detections.of(rows)(rows)
        labelled = None if y is None else inputs.check_targets(y, len(rows))[1]
        return suggestion.suggest(model, rows, count, labelled, self.random_state, self.verbose)

    def estimate(
        self, X: ArrayLike, y: ArrayLike, by: Any = None, level: float = 0.9, sample_weight: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The mean and the total of `y`, with intervals, over the table that was fitted: its blanks included.

        `by` gives a row for each group: a column's name, a list of names, or a value for each row. `sample_weight`
        is what each row counts for, such as its area. The columns are rows, labels, mean, lower, upper, total,
        total_lower, total_upper and note.
        """
        rows = self._rows(X)
        by = estimation.check_by(by, X, len(rows))
        return estimation.estimate(self._model, rows, y, by, level, sample_weight, self.verbose)

    def encode(self, X: ArrayLike) -> np.ndarray:
        """`X` as the finite, standardised numbers that the views read. Its columns may change between releases."""
        rows = self._rows(X)
        return self._model.views.encode(rows)

    def noise_scales(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The fitted σ_m of the views, (rows, [targets,] M), and σ_y of the label, (rows, [targets]), in y's units."""
        scales = self._by_view(Model.scales, X)
        return scales[..., :-1], scales[..., -1]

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
        for name in "unlabelled_gain_", "unlabelled_gain_interval_":
            getattr(self, name, None)  # measured now: the file cannot hold what that takes
        storage.save(self, path, getattr(self, "notes_", None) if notes is None else notes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.input_tags.allow_nan = self.method == "auto"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _rows(self, X: ArrayLike, reset: bool = False) -> pd.DataFrame:
        X = X.to_pandas() if hasattr(X, "to_pandas") else X
        if reset:
            X = inputs.with_text_names(X)
        else:
            check_is_fitted(self, "_model")
            names = getattr(self, "feature_names_in_", None)
            X = inputs.match_columns(X, names, self.n_features_in_, self._model.left_out)
        floats = [np.float64, np.float32]
        if isinstance(X, pd.DataFrame):
            X = validate_data(self, inputs.check_frame(X), skip_check_array=True, reset=reset)
            return X if reset or self._model.detections is None else self._model.detections(X)
        return pd.DataFrame(
            validate_data(self, X, dtype=floats, ensure_all_finite="allow-nan", reset=reset), copy=False
        )

    def _predict(self, X: ArrayLike) -> np.ndarray:
        rows = self._rows(X)
        return self._model(rows, self.verbose)

    def _describe(self, trained: Trained) -> None:
        model = self._model
        errors = model.predictions(trained.held_out) - model.residuals.observed[..., None]
        read = ~np.isnan(errors)  # a view of a group is missing from the rows that lack it
        weights = [consensus.weights(own).mean(0) for consensus, own in model.by_target(trained.held_out)]
        self.views_ = {
            "view": np.array(trained.names),
            "weight": self._by_target(np.column_stack(weights)),
            "held_out_rmse": self._by_target((root_mean_square(np.nan_to_num(errors)) / read.mean(0) ** 0.5).T),
        }
        self.held_out_rmse_ = self._by_target(root_mean_square(model.residuals.errors))
        for name, value in trained.attributes.items():
            setattr(self, name, value)

    def _by_view(self, answer: Callable[[Model, Readings], np.ndarray], X: ArrayLike) -> np.ndarray:
        rows = self._rows(X)
        values = self._model.answer(partial(answer, self._model), rows, self.verbose)
        return values.reshape(len(rows), *self._target_shape, -1)

    def _by_target(self, values: np.ndarray) -> Any:
        """(..., targets), without that axis if `y` had none."""
        shaped = values.reshape(values.shape[:-1] + self._target_shape)
        return shaped if shaped.ndim else shaped.item()


def load(path: str | os.PathLike[str]) -> DiCoMRegressor:
    """The model that `DiCoMRegressor.save` wrote. Loading runs no code from the file."""
    return storage.load(DiCoMRegressor(), path)
