"""Everything that a fit is given, so that it can be run again on other rows."""

import warnings
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from probdicom.consensus.label import Link, beyond
from probdicom.estimator.measurements import Measurements
from probdicom.estimator.model import Model
from probdicom.views.readings import Lesson, Method, Trained


@dataclass(frozen=True)
class Job:
    """A row has every target or none. `groups` numbers the labelled rows' groups."""

    method: Method
    table: pd.DataFrame
    measured: Measurements
    links: tuple[Link, ...]
    targets: np.ndarray  # `measured.y` through the links, with a guess in place of each limit
    groups: np.ndarray
    random: np.random.RandomState
    device: torch.device
    verbose: bool

    @property
    def labelled(self) -> np.ndarray:
        return ~np.isnan(self.targets[:, 0])

    def run(self) -> tuple[Model, Trained]:
        """Views learn from censored labels by EM: they are trained again, on what they expected each to be."""
        censored = np.flatnonzero(self.measured.side.any(1))
        if not len(censored):
            return self._run_once()
        model, _ = replace(self, random=deepcopy(self.random))._run_once()
        guess = model.unseen(self.table, censored)  # a view that had seen the last guess would repeat it
        measured, targets = self.measured.take(censored), self.targets.copy()
        targets[censored] = beyond(model.linked(measured.y), measured.side, *guess)[0]
        with warnings.catch_warnings(action="ignore"):
            return replace(self, targets=targets)._run_once()

    @torch.inference_mode(False)
    def run_again(self) -> Model:
        """From the same random state each time, and without the warnings that the first fit has given."""
        with warnings.catch_warnings(action="ignore"):
            return replace(self, random=deepcopy(self.random)).run()[0]

    def without_blanks(self) -> "Job":
        rows = self.labelled
        table, measured, targets = self.table[rows], self.measured.take(rows), self.targets[rows]
        return replace(self, table=table, measured=measured, targets=targets, random=deepcopy(self.random))

    def with_labels(self, kept: np.ndarray) -> "Job":
        """Of the labelled rows, those that are not `kept` become blanks."""
        rows = np.flatnonzero(self.labelled)[~kept]
        y, side, targets = self.measured.y.copy(), self.measured.side.copy(), self.targets.copy()
        y[rows], side[rows], targets[rows] = np.nan, 0, np.nan
        measured = replace(self.measured, y=y, side=side)
        return replace(self, measured=measured, targets=targets, groups=pd.factorize(self.groups[kept])[0])

    def _run_once(self) -> tuple[Model, Trained]:
        weight = self.measured.weight[self.labelled]
        lesson = Lesson(self.table, self.targets, self.links, weight / weight.mean(), self.groups)
        trained = self.method(lesson, self.random, self.device)
        return Model.of(trained, self.method.prior, lesson, self.measured.take(self.labelled), self.verbose), trained
