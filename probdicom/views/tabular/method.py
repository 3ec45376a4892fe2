"""The default method: unlike views of each target, which read every label once without having seen it."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from probdicom.consensus import Prior
from probdicom.encoding.encoder import Encoder
from probdicom.encoding.features import FeatureMap, Features, brought_near, loc_and_scale
from probdicom.training.prior_fit import latent_sites
from probdicom.training.scope import seeded
from probdicom.views.readings import Readings, Trained
from probdicom.views.tabular.added import fit_added
from probdicom.views.tabular.catalogue import BUILT_IN
from probdicom.views.tabular.threads import one_thread_each, side_by_side
from probdicom.views.tabular.training_set import Fitted, Reading, TrainingSet, View, assign_folds
from probdicom.views.tabular.trees import Trees

MAX_UNLABELLED = 20_000  # a sample of this size fixes ranks and correlations well enough
_MAX_CELLS = 20_000_000


@dataclass(frozen=True)
class TabularViews:
    encoder: Encoder
    feature_map: FeatureMap
    views: tuple[tuple[View, ...], ...]  # (targets, M)
    units: tuple[np.ndarray, np.ndarray]

    @property
    def flat(self) -> np.ndarray:
        return np.array([isinstance(getattr(view, "views", [view])[0], Trees) for view in self.views[0]])

    def features(self, table: pd.DataFrame) -> Features:
        return self.feature_map(self.encoder(table), self.encoder.levels(table))

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        return self.feature_map(self.encoder(table)).standard

    def __call__(self, table: pd.DataFrame) -> Readings:
        rows = self.feature_map(self.encoder(table), self.encoder.levels(table))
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
        X = brought_near(encoder(known), len(labelled))
        with one_thread_each():
            feature_map = FeatureMap.of(X)
            features = feature_map(X, encoder.levels(known))
        rows, others = features.take(np.arange(len(labelled))), features.take(slice(len(labelled), None))

        names = [*BUILT_IN, *(type(view).__name__ for view in self.added)]
        latent_sites(self.prior, torch.from_numpy(rows.standard).float(), len(names))  # a broken one fails now
        units, fitted = loc_and_scale(targets[labelled]), []
        total = targets.shape[1] * len(names)
        bar = tqdm(total=total, desc="fitting", unit="view", leave=False, disable=not self.verbose)
        with bar, seeded(seed, device), torch.enable_grad():
            for y, loc, scale in zip(targets[labelled].T, *units, strict=True):
                data = TrainingSet(rows, (y - loc) / scale, fold, others, self.effort, seed, device)
                fits = {}
                for position, fit in self._fit_each(data, y, loc, scale):
                    fits[position] = fit
                    bar.update()
                fitted.append([fits[position] for position in sorted(fits)])
        views = TabularViews(encoder, feature_map, tuple(tuple(fit.view for fit in own) for own in fitted), units)
        return Trained(
            views, names, _stacked([[fit.held_out for fit in own] for own in fitted], rows), labelled, fold, {}
        )

    def _fit_each(self, data: TrainingSet, y: np.ndarray, loc: float, scale: float) -> Iterator[tuple[int, Fitted]]:
        """Each view's position and fit. The networks use Pyro, and users' regressors anything, so they stay here."""
        names = sorted(BUILT_IN, key=lambda name: name != "networks")
        with one_thread_each() as threads:
            data.runs  # noqa: B018  # made once, before the threads share it
            fits = side_by_side([partial(BUILT_IN[name], data) for name in names], threads)
            yield from zip(map(list(BUILT_IN).index, names), fits, strict=True)
        for position, regressor in enumerate(self.added, len(BUILT_IN)):
            yield position, fit_added(data, regressor, y, loc, scale)


def _stacked(readings: list[list[Reading]], rows: Features) -> Readings:
    """From a list for each target, of a reading for each view."""
    views = np.array([[reading.loc for reading in own] for own in readings])
    doubts = np.array([[reading.scale for reading in own if reading.scale is not None] for own in readings])
    return Readings(np.moveaxis(views, -1, 0)[None], np.moveaxis(doubts, -1, 0), rows.standard.astype(np.float32))
