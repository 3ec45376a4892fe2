"""The default method: unlike views of each target, which read every label once without having seen it."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from probdicom.consensus import Prior
from probdicom.encoding.encoder import Encoder
from probdicom.encoding.features import FeatureMap, Features, loc_and_scale
from probdicom.training.prior_fit import latent_sites
from probdicom.training.scope import seeded
from probdicom.views.readings import Readings, Trained
from probdicom.views.tabular.added import fit_added
from probdicom.views.tabular.catalogue import BUILT_IN
from probdicom.views.tabular.training_set import Fitted, Reading, TrainingSet, View, assign_folds

MAX_UNLABELLED = 20_000  # a sample of this size fixes ranks and correlations well enough
_MAX_CELLS = 20_000_000


@dataclass(frozen=True)
class TabularViews:
    encoder: Encoder
    feature_map: FeatureMap
    views: tuple[tuple[View, ...], ...]  # (targets, M)
    units: tuple[np.ndarray, np.ndarray]

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        return self.feature_map(self.encoder(table)).standard

    def __call__(self, table: pd.DataFrame) -> Readings:
        rows = self.feature_map(self.encoder(table))
        return _stacked([[view(rows) for view in views] for views in self.views], rows)


@dataclass(frozen=True)
class DefaultMethod:
    reports_gain: ClassVar[bool] = True
    prior: Prior
    added: Sequence[Any]  # scikit-learn regressors
    effort: float
    verbose: bool

    def __call__(
        self,
        table: pd.DataFrame,
        targets: np.ndarray,
        groups: np.ndarray,
        random: np.random.RandomState,
        device: torch.device,
    ) -> Trained:
        blank = np.isnan(targets[:, 0])
        labelled = np.flatnonzero(~blank)
        fold, seed = assign_folds(groups, random), int(random.randint(2**31 - 2))
        sample = np.sort(random.permutation(np.flatnonzero(blank))[: min(MAX_UNLABELLED, _MAX_CELLS // table.shape[1])])

        known = table.iloc[np.r_[labelled, sample]]
        encoder = Encoder.of(known, len(labelled))
        for name in encoder.left_out(table.iloc[labelled]):
            warnings.warn(f"Column {name!r} is left out: its values and words do not repeat.", stacklevel=4)
        X = encoder(known)
        if (loc_and_scale(X[: len(labelled)])[1] < 1e-3 * (feature_map := FeatureMap.of(X)).scale).any():
            feature_map = FeatureMap.of(X := X[: len(labelled)])  # beside such blanks, the labelled rows look alike
        rows, others = feature_map(X[: len(labelled)]), feature_map(X[len(labelled) :])

        names = [*BUILT_IN, *(type(view).__name__ for view in self.added)]
        latent_sites(self.prior, torch.from_numpy(rows.standard).float(), len(names))  # a broken one fails now
        units, fitted = loc_and_scale(targets[labelled]), []
        bar = tqdm(
            total=targets.shape[1] * len(names), desc="fitting", unit="view", leave=False, disable=not self.verbose
        )
        with bar, seeded(seed, device), torch.enable_grad():
            for y, loc, scale in zip(targets[labelled].T, *units, strict=True):
                data = TrainingSet(rows, (y - loc) / scale, fold, others, self.effort, seed, device)
                added = (partial(fit_added, regressor=view, y=y, loc=loc, scale=scale) for view in self.added)
                fitted.append(_fit_each([*BUILT_IN.values(), *added], data, bar.update))
        views = TabularViews(encoder, feature_map, tuple(tuple(fit.view for fit in own) for own in fitted), units)
        return Trained(
            views, names, _stacked([[fit.held_out for fit in own] for own in fitted], rows), labelled, fold, {}
        )


def _fit_each(fitters: list[Callable[..., Fitted]], data: TrainingSet, advance: Callable[[], Any]) -> list[Fitted]:
    fitted = []
    for fitter in fitters:
        fitted.append(fitter(data))
        advance()
    return fitted


def _stacked(readings: list[list[Reading]], rows: Features) -> Readings:
    """From a list for each target, of a reading for each view."""
    views = np.array([[reading.loc for reading in own] for own in readings])
    doubts = np.array([[reading.scale for reading in own if reading.scale is not None] for own in readings])
    return Readings(np.moveaxis(views, -1, 0)[None], np.moveaxis(doubts, -1, 0), rows.standard.astype(np.float32))
