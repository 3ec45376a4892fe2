"""A user's scikit-learn regressor as a view."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from probdicom.ensemble.features import Features
from probdicom.ensemble.task import Fitted, Reading, Task


@dataclass(frozen=True)
class AddedView:
    """The regressor learns the label in the user's units, `loc + scale * y`, since it may expect counts or prices."""

    regressor: Any
    loc: float
    scale: float

    def __call__(self, rows: Features) -> Reading:
        predictions = np.asarray(self.regressor.predict(rows.standard), dtype=np.float64).reshape(len(rows.standard))
        if not np.isfinite(predictions).all():
            raise ValueError(f"The view {self.regressor!r} predicted a value that is not finite.")
        return Reading((predictions - self.loc) / self.scale)


def fit_added(task: Task, regressor: Any, y: np.ndarray, loc: float, scale: float) -> Fitted:
    """`y` holds the labels in the user's units. A `random_state` that was left open gets the task's seed."""
    unseeded = [
        name for name, value in regressor.get_params().items() if name.endswith("random_state") and value is None
    ]

    def fit(rows: np.ndarray) -> AddedView:
        fresh = clone(regressor).set_params(**dict.fromkeys(unseeded, task.seed))
        return AddedView(fresh.fit(task.rows.standard[rows], y[rows]), loc, scale)

    held_out = [fit(kept)(task.rows.take(held)) for kept, held in task.splits()]
    return Fitted(fit(np.arange(len(y))), task.out_of_fold(held_out))
