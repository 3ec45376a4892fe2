"""The tables of `uci.py`: the paper's tasks, and a bundled one for machines that have none of them."""

import sys
from functools import cache

import numpy as np
from sklearn.datasets import load_diabetes

from probdicom.datasets import DataUnavailableError, Split, load_uci, split

BUNDLED = "diabetes"  # 442 rows, so it has 100 test rows and, by default, 100 labels


@cache
def load(dataset: str) -> tuple[np.ndarray, np.ndarray]:
    return load_diabetes(return_X_y=True) if dataset == BUNDLED else load_uci(dataset)


def load_split(dataset: str, labels: int, seed: int) -> Split:
    return split(*load(dataset), labels=labels, seed=seed, test_rows=100 if dataset == BUNDLED else 1000)


def available(datasets: tuple[str, ...]) -> list[str]:
    """Those of the default data sets that can be had; failing all, the bundled one."""
    found = []
    for dataset in datasets:
        try:
            load(dataset)
            found.append(dataset)
        except DataUnavailableError as error:
            print(f"Skipping {dataset}. {error}\n", file=sys.stderr)
    if not found:
        print(f"No UCI data on disk and none could be downloaded: running on scikit-learn's {BUNDLED} data instead.")
    return found or [BUNDLED]
