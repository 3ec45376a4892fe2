"""Tree ensembles as views. scikit-learn grows them; they are kept, and read, as plain arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor

from probdicom.encoding.features import Features, loc_and_scale
from probdicom.views.tabular.training_set import Fitted, Reading, TrainingSet

_TREES_AT_ONCE = 16  # so that the nodes being walked stay in the cache


@dataclass(frozen=True)
class Trees:
    """`offset` plus the sum, over trees, of the `value` of the leaf that a row reaches."""

    parts: tuple[str, ...]  # the `Features` that the trees read, side by side
    roots: np.ndarray
    depths: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray  # (nodes, 2); a leaf is its own child
    value: np.ndarray
    offset: float

    @classmethod
    def of(cls, estimators: Sequence[Any], parts: tuple[str, ...], weight: float, offset: float) -> "Trees":
        trees = [estimator.tree_ for estimator in estimators]
        sizes = np.array([tree.node_count for tree in trees])
        roots = sizes.cumsum() - sizes
        children = np.concatenate([np.c_[tree.children_left, tree.children_right] for tree in trees])
        own = np.arange(len(children))[:, None]
        return cls(
            parts,
            roots,
            np.array([tree.max_depth for tree in trees]),
            np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            np.where(children < 0, own, children + roots.repeat(sizes)[:, None]).astype(np.int32),
            weight * np.concatenate([tree.value[:, 0, 0] for tree in trees]),
            offset,
        )

    def __call__(self, rows: Features) -> Reading:
        X = _inputs(rows, self.parts)
        starts = np.arange(len(X)) * X.shape[1]
        total = np.full(len(X), self.offset, dtype=np.float64)
        for first in range(0, len(self.roots), _TREES_AT_ONCE):
            trees = slice(first, first + _TREES_AT_ONCE)
            node = self.roots[trees, None].repeat(len(X), axis=1)  # (trees, rows)
            for _ in range(self.depths[trees].max()):
                right = X.take(starts + self.feature.take(node)) > self.threshold.take(node)
                node = self.children.take(2 * node + right).astype(np.intp)
            total += self.value.take(node).sum(0)
        return Reading(total)


def fit_forest(data: TrainingSet) -> Fitted:
    """Extremely randomised trees. On whitened inputs their cuts are oblique."""
    parts = ("ranked", "whitened")
    forest = ExtraTreesRegressor(data.scaled(100), max_features=0.4, min_samples_leaf=2)
    return _cross_fit(data, forest, parts, lambda fit: (fit.estimators_, 1 / len(fit.estimators_)))


def fit_boosting(data: TrainingSet) -> Fitted:
    """Gradient boosting, with more and deeper trees as the labels grow."""
    growth = max(len(data.y) / 300, 1)
    count = data.scaled(250 * growth**0.15)
    boosting = GradientBoostingRegressor(
        n_estimators=count,
        learning_rate=min(7.5 * growth**0.3 / count, 0.5),
        max_depth=4 + int(np.log10(growth) * 1.5),
        subsample=0.6 if len(data.y) >= 20 else 1.0,
        max_features=float(np.clip(30 / count, 0.3, 1)),  # few trees cannot afford to miss an input
        min_samples_leaf=3,
        init="zero",
    )
    return _cross_fit(data, boosting, ("standard",), lambda fit: (fit.estimators_[:, 0], fit.learning_rate))


def relevance(data: TrainingSet, rows: np.ndarray) -> np.ndarray:
    """Each input's share of the variance that a small forest explains on `rows`."""
    forest = ExtraTreesRegressor(data.scaled(30), max_features=0.5, min_samples_leaf=2, random_state=data.seed)
    return forest.fit(data.rows.ranked[rows], _rounded(data.y[rows])[0]).feature_importances_


def _cross_fit(data: TrainingSet, estimator: Any, parts: tuple[str, ...], members: Callable[[Any], Any]) -> Fitted:
    """`members` gives a fitted estimator's trees and the weight of each."""
    X = _inputs(data.rows, parts)

    def fit(rows: np.ndarray, seed: int) -> Trees:
        y, loc, scale = _rounded(data.y[rows])
        trees, weight = members(clone(estimator).set_params(random_state=seed).fit(X[rows], y))
        return Trees.of(trees, parts, weight * scale, loc)

    # With one seed, the folds would share a lucky draw of cuts that the final fit need not have.
    held_out = [
        fit(kept, data.seed + 1 + fold)(data.rows.take(held)) for fold, (kept, held) in enumerate(data.splits())
    ]
    return Fitted(fit(np.arange(len(X)), data.seed), data.out_of_fold(held_out))


def _rounded(y: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Standardised and rounded: the last bits break ties between cuts, so a change of units would change the trees."""
    loc, scale = map(float, loc_and_scale(y))
    return ((y - loc) / scale).astype(np.float32).astype(np.float64), loc, scale


def _inputs(rows: Features, parts: tuple[str, ...]) -> np.ndarray:
    return np.hstack([getattr(rows, part) for part in parts], dtype=np.float32)  # the precision that the cuts saw
