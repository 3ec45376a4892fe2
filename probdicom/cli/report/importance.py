"""Which inputs the model relies on."""

from typing import Any

import numpy as np
import pandas as pd

from probdicom.cli.tables.source import progress

_PREDICTIONS = 50_000  # in all, so that a wide table costs no more than a narrow one


def importances(model: Any, inputs: pd.DataFrame) -> pd.Series:
    """The root mean square change in predictions when a column is shuffled, the largest first."""
    random = np.random.default_rng(0)
    size = min(len(inputs), int(np.clip(_PREDICTIONS // inputs.shape[1], 30, 500)))
    sample = inputs.iloc[random.choice(len(inputs), size, replace=False)].reset_index(drop=True)
    predicted = model.predict(sample)
    changes = {}
    for name in progress(sample.columns, "Weighing inputs", "column"):
        shuffled = sample.copy()
        shuffled[name] = sample[name].array.take(random.permutation(size))
        changes[name] = np.sqrt(np.mean((model.predict(shuffled) - predicted) ** 2))
    return pd.Series(changes).sort_values(ascending=False)
