"""Everything that a fit is given, so that it can be run again on other rows."""

import warnings
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from probdicom.estimator.model import Model
from probdicom.views.readings import Method, Trained


@dataclass(frozen=True)
class Job:
    """`targets` is (rows, targets), with NaN in the unlabelled rows. `groups` numbers the labelled rows' groups."""

    method: Method
    table: pd.DataFrame
    targets: np.ndarray
    groups: np.ndarray
    random: np.random.RandomState
    device: torch.device
    verbose: bool

    @property
    def labelled(self) -> np.ndarray:
        return ~np.isnan(self.targets[:, 0])

    def run(self) -> tuple[Model, Trained]:
        trained = self.method(self.table, self.targets, self.groups, self.random, self.device)
        return Model.of(trained, self.method.prior, self.targets, self.groups, self.verbose), trained

    @torch.inference_mode(False)
    def run_again(self) -> Model:
        """From the same random state each time, and without the warnings that the first fit has given."""
        with warnings.catch_warnings(action="ignore"):
            return replace(self, random=deepcopy(self.random)).run()[0]

    def without_blanks(self) -> "Job":
        rows = self.labelled
        return replace(self, table=self.table[rows], targets=self.targets[rows], random=deepcopy(self.random))
