"""The views of one target, their consensus and its spread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from probdicom.encoding.features import Features, loc_and_scale
from probdicom.estimator.spread import Spread, cues
from probdicom.estimator.weighting import effective_scales, join
from probdicom.views.tabular.added import fit_added
from probdicom.views.tabular.catalogue import BUILT_IN
from probdicom.views.tabular.training_set import Fitted, Reading, TrainingSet, View, splits


@dataclass(frozen=True)
class Committee:
    """Views work on the label standardised by `loc` and `scale`; the held-out arrays are in the user's units."""

    views: tuple[View, ...]
    scales: np.ndarray  # (M,)
    spread: Spread
    loc: float
    scale: float
    held_out_views: np.ndarray  # (labelled rows, M)
    held_out_mean: np.ndarray
    held_out_std: np.ndarray

    @classmethod
    def fit(cls, data: TrainingSet, added: Sequence[Any], advance: Callable[[], Any]) -> "Committee":
        """`data.y` is still in the user's units. `advance` is called after each view."""
        loc, scale = map(float, loc_and_scale(data.y))
        fitters: list[Callable[[TrainingSet], Fitted]] = [
            *BUILT_IN.values(),
            *(partial(fit_added, regressor=r, y=data.y, loc=loc, scale=scale) for r in added),
        ]
        data = replace(data, y=(data.y - loc) / scale)
        fitted = []
        for fitter in fitters:
            fitted.append(fitter(data))
            advance()
        views, readings = zip(*fitted, strict=True)
        return cls.of(views, list(readings), data.y, data.fold, loc, scale)

    @classmethod
    def of(
        cls, views: Sequence[View], readings: list[Reading], y: np.ndarray, fold: np.ndarray, loc: float, scale: float
    ) -> "Committee":
        """Weights and spread are fitted to the held-out `readings`, and so are themselves judged fold by fold."""
        values = np.column_stack([reading.loc for reading in readings])
        mean, size = held_out_consensus(values, y, fold), np.empty(len(y))
        hints = cues(readings, mean)
        for kept, held in splits(fold):
            size[held] = Spread.of(hints[kept], (y - mean)[kept])(hints[held])

        # From E|error| to a standard deviation. The cap keeps one surprise in an easy row from inflating every row.
        likeliest = np.sqrt(np.mean(np.square((y - mean) / size)))
        factor = max(min(likeliest, 1.3 * np.linalg.norm(y - mean) / np.linalg.norm(size)), 1e-3)
        spread = Spread.of(hints, y - mean)
        spread = replace(spread, intercept=spread.intercept + float(np.log(factor)))
        scales = effective_scales(values - y[:, None])
        return cls(
            tuple(views), scales, spread, loc, scale, loc + scale * values, loc + scale * mean, scale * factor * size
        )

    def __call__(self, rows: Features) -> tuple[np.ndarray, np.ndarray]:
        """A new label's mean and standard deviation."""
        readings = [view(rows) for view in self.views]
        mean = join(np.column_stack([reading.loc for reading in readings]), self.scales)
        return self.loc + self.scale * mean, self.scale * self.spread(cues(readings, mean))

    @property
    def weights(self) -> np.ndarray:
        return self.scales**-2 / (self.scales**-2).sum()


def held_out_consensus(views: np.ndarray, y: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Each fold's consensus, under the scales that the other folds call for."""
    mean = np.empty(len(y))
    for kept, held in splits(fold):
        mean[held] = join(views[held], effective_scales(views[kept] - y[kept, None]))
    return mean
