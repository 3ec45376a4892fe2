"""Ways to say how far a row is from each labelled row. No single one finds every kind of clump.

Text, molecules and photographs have a further one, in `embedded_novelty.py`.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from sklearn.metrics import euclidean_distances

from probdicom.columns.coordinates import Points
from probdicom.columns.features import Features
from probdicom.columns.schema import Schema
from probdicom.model.covariance import complete_rows
from probdicom.model.latent import LatentModel
from probdicom.views.tabular.gaussian_process import ProcessPredictor

_CHUNK_ROWS = 1000  # so that a matrix of distances stays small
_ROUNDING = 1e-5  # in standard deviations; the quick formula for a distance leaves errors up to this size


class Distance(Protocol):
    def __call__(self, schema: Schema, table: pd.DataFrame) -> np.ndarray:
        """From each row of `table` to each labelled row. Shape: (rows, labelled rows)."""


@dataclass(frozen=True)
class InputDistance:
    """The Euclidean distance in standardised numbers.

    A different category adds 2 to its square, as a column of random numbers does on average.
    """

    numeric: np.ndarray  # the positions, among the numeric coordinates, of those that it reads
    z: np.ndarray  # the labelled rows' values there
    codes: np.ndarray  # the labelled rows' categories; it has no columns if only some numbers are read

    @classmethod
    def of(cls, labelled: Points, numeric: np.ndarray | None = None) -> "InputDistance":
        """The distance in every coordinate, or only in some `numeric` ones."""
        if numeric is None:
            return cls(np.arange(labelled.z.shape[1]), labelled.z, labelled.codes)
        return cls(numeric, labelled.z[:, numeric], labelled.codes[:, :0])

    def __call__(self, schema: Schema, table: pd.DataFrame) -> np.ndarray:
        points, squares = schema.points(table), np.zeros((len(table), len(self.z)))
        if len(self.numeric):
            z = complete_rows(points.z[:, self.numeric])
            squares += euclidean_distances(z, complete_rows(self.z), squared=True)
        for codes, labelled_codes in zip(points.codes.T, self.codes.T, strict=False):
            squares += 2 * (codes[:, None] != labelled_codes)
        return np.sqrt(np.where(squares < _ROUNDING**2, 0, squares))


@dataclass(frozen=True)
class KeyDistance:
    """0 between rows that agree in all of some columns, as the scans of one sample do in its number; otherwise 1."""

    columns: np.ndarray  # positions among the coordinates
    keys: np.ndarray  # (labelled rows,): a hash of each one's values there

    @classmethod
    def of(cls, labelled: Points, columns: np.ndarray) -> "KeyDistance":
        return cls(columns, row_keys(labelled, columns))

    def __call__(self, schema: Schema, table: pd.DataFrame) -> np.ndarray:
        return 1.0 * (row_keys(schema.points(table), self.columns)[:, None] != self.keys)


@dataclass(frozen=True)
class KernelDistance:
    """The distance in a fitted Gaussian process's kernel, which stresses the inputs that the label depends on."""

    process: ProcessPredictor
    labelled: Features

    def __call__(self, schema: Schema, table: pd.DataFrame) -> np.ndarray:
        return self.process.distances(schema.features(table), self.labelled)


def nearest(distance: Distance, schema: Schema, table: pd.DataFrame) -> np.ndarray:
    """Each row's distance to the nearest labelled row."""
    chunks = (table.iloc[start : start + _CHUNK_ROWS] for start in range(0, len(table), _CHUNK_ROWS))
    return np.concatenate([np.empty(0), *(distance(schema, chunk).min(1) for chunk in chunks)])


def values_of(points: Points) -> np.ndarray:
    """Every coordinate as a number, with NaN where it is missing. Shape: (rows, coordinates)."""
    return np.where(points.missing, np.nan, np.c_[points.z, points.codes])


def kernel_distance(model: LatentModel, labelled: pd.DataFrame) -> KernelDistance | None:
    """The distance to the `labelled` rows under the kernel of the model's first Gaussian process, if it has one."""
    for view in model.views.members:
        if isinstance(view.predictor, ProcessPredictor):
            return KernelDistance(view.predictor, model.schema.features(labelled))
    return None


def row_keys(points: Points, columns: np.ndarray) -> np.ndarray:
    """A hash of each row's values in those `columns`."""
    return hash_rows(values_of(points)[:, columns].round(9))


def hash_rows(values: np.ndarray) -> np.ndarray:
    """A hash of each row of a matrix."""
    return pd.util.hash_pandas_object(pd.DataFrame(values + 0.0), index=False).to_numpy()  # adding 0 turns −0 into 0
