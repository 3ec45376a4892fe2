"""What every method hands to the consensus model. Nothing after this depends on which method it was."""

from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd
import torch

from probdicom.consensus import Prior
from probdicom.consensus.label import Link


class Readings(NamedTuple):
    """What the views say of some rows, in standardised units."""

    views: np.ndarray  # (draws, rows, [targets,] M); one draw, unless the views are Bayesian
    doubts: np.ndarray  # (rows, [targets,] K): the deviations that K of the views claim for themselves
    x: np.ndarray  # (rows, inputs), as a prior reads them
    astray: np.ndarray | None = None  # (rows, [targets,] M): a deviation that each view adds, far from the labels

    def take(self, rows: np.ndarray) -> "Readings":
        return Readings(
            self.views[:, rows], self.doubts[rows], self.x[rows], None if self.astray is None else self.astray[rows]
        )

    def of_target(self, target: int) -> "Readings":
        astray = None if self.astray is None else self.astray[:, target]
        return Readings(self.views[:, :, target], self.doubts[:, target], self.x, astray)


class FittedViews(Protocol):
    @property
    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """A reading r of a target stands for `loc + scale * r`. Shapes: (targets,), twice."""

    @property
    def flat(self) -> np.ndarray:
        """(M,): which views cannot follow a trend beyond the labelled rows, as trees cannot."""

    def encode(self, table: pd.DataFrame) -> np.ndarray: ...

    def __call__(self, table: pd.DataFrame, drawn: np.ndarray | None = None) -> Readings:
        """`table` may be several copies of some rows, one below the other, whose cells `drawn` differ between them."""


class Trained(NamedTuple):
    """Views, and their readings of labelled rows that they had not seen."""

    views: FittedViews
    names: list[str]
    held_out: Readings
    rows: np.ndarray  # the positions of those rows in the table
    fold: np.ndarray  # rows of one fold were held out together
    attributes: dict[str, Any]  # whatever else the estimator should show, by name
    general: int | None = None  # how many of the views any table gets, if more follow them


class Lesson(NamedTuple):
    """What the views learn from."""

    table: pd.DataFrame
    targets: np.ndarray  # (rows, targets), through the `links`; NaN throughout each unlabelled row
    links: tuple[Link, ...]
    weight: np.ndarray  # (labelled rows,), with mean 1
    groups: np.ndarray  # (labelled rows,), numbered from 0; each is held out whole


class Method(Protocol):
    reports_gain: ClassVar[bool]  # whether a second fit, without the unlabelled rows, is cheap enough to offer

    @property
    def prior(self) -> Prior:
        """The user's, or the method's own."""

    def __call__(self, lesson: Lesson, random: np.random.RandomState, device: torch.device) -> Trained: ...
