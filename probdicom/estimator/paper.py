"""The paper's methods, from arrays to trained networks and their spread."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.utils import gen_batches

from probdicom.consensus import Prior
from probdicom.consensus.potentials import is_gaussian
from probdicom.consensus.tempering import TemperedConsensus
from probdicom.encoding.scaling import Scaling
from probdicom.estimator.held_out import Residuals
from probdicom.estimator.predictor import Predictor
from probdicom.training.prior_fit import latent_sites
from probdicom.views.neural.methods import parse_method
from probdicom.views.neural.preparation import prepare
from probdicom.views.neural.search import Search, kappa_grid, search_table

_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class PaperModel:
    predictor: Predictor
    scaling: Scaling
    residuals: Residuals

    def __call__(self, X: np.ndarray, verbose: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """A new label's mean and standard deviation, each (rows, targets)."""
        return _predict(self.predictor, self.scaling, X)

    def noise_scales(self, X: np.ndarray, target_shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        scales, y_scale = self.predictor.prior.scales(self.scaling.inputs(X))
        units = (self.predictor.spread.numpy() * self.scaling.y_scale).reshape(target_shape)
        return np.moveaxis(np.multiply.outer(scales.numpy(), units), 1, -1), np.multiply.outer(y_scale.numpy(), units)


def fit_paper(
    settings: Any, X: np.ndarray, targets: np.ndarray, random: np.random.RandomState, device: torch.device
) -> tuple[PaperModel, dict[str, np.ndarray]]:
    """The best run of the κ grid that the `DiCoMRegressor` in `settings` asks for, and the table of all runs."""
    method, prior = parse_method(settings.method, settings.views, settings.augment), settings.prior or Prior()
    rows, validation, scaling, seed, held_out = prepare(
        X,
        targets,
        settings.validation_fraction,
        random,
        device,
        robust=not is_gaussian(prior.label_potential),
        keep_unlabelled=method.n_views > 1,
    )
    grid = kappa_grid(settings.kappa_div, settings.kappa_csc, method.n_views, len(rows.unlabelled))
    search = Search(
        method=method,
        consensus=TemperedConsensus(prior.view_potential, prior.label_potential),
        kl_weight=settings.kl_weight,
        parameter_diversity=settings.parameter_diversity,
        feature_diversity=settings.feature_diversity,
        learning_rate=settings.learning_rate,
        batch_size=settings.batch_size,
        max_epochs=settings.max_epochs,
        patience=settings.patience,
        seed=seed,
        verbose=settings.verbose,
    )
    latent_sites(prior, validation.x.cpu(), method.n_views)  # a broken prior fails now, not after training
    views, outcome = search.best_views(grid, rows, validation)
    predictor = Predictor.calibrated(views, prior, validation, seed, settings.verbose)
    held_out = np.sort(held_out)
    residuals = Residuals(
        held_out, np.arange(len(held_out)), 0 * held_out, targets[held_out], *_predict(predictor, scaling, X[held_out])
    )
    table = search_table({"kappa_div": grid[:, 0], "kappa_csc": grid[:, 1]}, outcome)
    return PaperModel(predictor, scaling, residuals), table


def _predict(predictor: Predictor, scaling: Scaling, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    chunks = [predictor(scaling.inputs(X[rows])) for rows in gen_batches(len(X), _CHUNK_ROWS)]
    loc, scale = (torch.cat(parts).numpy() * scaling.y_scale for parts in zip(*chunks, strict=True))
    return loc + scaling.y_loc, scale
