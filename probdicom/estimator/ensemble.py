"""The default method, from a table to a committee for each target."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import gen_batches
from tqdm.auto import tqdm

from probdicom.encoding.encoder import Encoder
from probdicom.encoding.features import FeatureMap, Features
from probdicom.estimator.committee import BUILT_IN, Committee
from probdicom.estimator.held_out import Residuals
from probdicom.training.scope import seeded
from probdicom.views.tabular.training_set import TrainingSet, assign_folds

MAX_UNLABELLED = 20_000  # a sample of this size fixes ranks and correlations well enough
_MAX_CELLS = 20_000_000
_CHUNK_ROWS, _CHUNK_CELLS = 4096, 2**21


@dataclass(frozen=True)
class Ensemble:
    encoder: Encoder
    feature_map: FeatureMap
    committees: tuple[Committee, ...]
    residuals: Residuals

    def features(self, table: pd.DataFrame) -> Features:
        return self.feature_map(self.encoder(table))

    def __call__(self, table: pd.DataFrame, verbose: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """A new label's mean and standard deviation, each (rows, targets)."""
        out = np.empty((2, len(table), len(self.committees)))
        size = int(np.clip(_CHUNK_CELLS // len(self.feature_map.loc), 1, _CHUNK_ROWS))
        with tqdm(total=len(table), desc="predicting", unit="row", delay=2, leave=False, disable=not verbose) as bar:
            for rows in gen_batches(len(table), size):
                features = self.features(table.iloc[rows])
                for target, committee in enumerate(self.committees):
                    out[:, rows, target] = committee(features)
                bar.update(rows.stop - rows.start)
        return out[0], out[1]


def fit_ensembles(
    table: pd.DataFrame,
    targets: np.ndarray,
    groups: np.ndarray,
    added: Sequence[Any],
    effort: float,
    random: np.random.RandomState,
    device: torch.device,
    verbose: bool,
) -> list[Ensemble]:
    """The ensemble of the labelled rows alone and then, if there are others, that of all rows, on the same folds.

    `targets` is (rows, targets), with NaN in the unlabelled rows. `groups` numbers the labelled rows' groups.
    """
    blank = np.isnan(targets[:, 0])
    labelled = np.flatnonzero(~blank)
    fold, seed = assign_folds(groups, random), int(random.randint(2**31 - 2))
    sample = np.sort(random.permutation(np.flatnonzero(blank))[: min(MAX_UNLABELLED, _MAX_CELLS // table.shape[1])])

    def prepare(unlabelled: np.ndarray) -> tuple[Encoder, FeatureMap, TrainingSet]:
        known = table.iloc[np.r_[labelled, unlabelled]]
        encoder = Encoder.of(known, len(labelled))
        X = encoder(known)
        feature_map = FeatureMap.of(X)
        rows, others = feature_map(X[: len(labelled)]), feature_map(X[len(labelled) :])
        return encoder, feature_map, TrainingSet(rows, targets[labelled], fold, others, effort, seed, device)

    def fit(encoder: Encoder, feature_map: FeatureMap, data: TrainingSet, advance: Callable[[], Any]) -> Ensemble:
        committees = tuple(Committee.fit(replace(data, y=y), added, advance) for y in data.y.T)
        mean, std = np.transpose([(one.held_out_mean, one.held_out_std) for one in committees], (1, 2, 0))
        return Ensemble(encoder, feature_map, committees, Residuals(labelled, groups, fold, data.y, mean, std))

    prepared = [prepare(rows) for rows in ([sample[:0], sample] if len(sample) else [sample])]  # bad cells fail early
    for name in prepared[-1][0].left_out(table.iloc[labelled]):
        warnings.warn(f"Column {name!r} is left out: it is text whose values and words do not repeat.", stacklevel=3)
    total = len(prepared) * targets.shape[1] * (len(BUILT_IN) + len(added))
    with (
        tqdm(total=total, desc="fitting", unit="view", leave=False, disable=not verbose) as bar,
        seeded(seed, device),
        torch.enable_grad(),
    ):
        return [fit(*parts, bar.update) for parts in prepared]


def choose(ensembles: list[Ensemble]) -> Ensemble:
    """The ensemble of all rows, unless its held-out error is worse by more than a standard error."""
    alone, together = ensembles[0], ensembles[-1]
    units = np.array([committee.scale for committee in alone.committees])
    harm = (np.square(together.residuals.errors / units) - np.square(alone.residuals.errors / units)).mean(1)
    return alone if harm.mean() > harm.std() / np.sqrt(len(harm)) else together
