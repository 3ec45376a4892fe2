"""Ways to divide the labelled rows into clumps: by the values that they repeat, or by clustering them in a distance.

A grouping is an array with a number for each labelled row, counted from 0. `matching.py` chooses among them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from probdicom.columns.coordinates import Points
from probdicom.minimums import MIN_GROUPS
from probdicom.model.distances import Distance, InputDistance, kernel_distance, nearest, row_keys
from probdicom.model.embedded_novelty import EmbeddedDistance
from probdicom.model.latent import LatentModel

FALSE_ALARM_RATE = 0.002  # of each test for clumps
MIN_CLUSTERS = 10  # that a clustering leaves, so that a 90 % interval has groups enough
_MIN_CLUSTERS_AFTER_GAP = 5  # fewer will do where the clusters stand far apart
_MAX_CLUSTER_SHARE = 0.35  # of the labels; holding out more at once would starve that fold's views
_MAX_KEY_SHARE = 0.6  # the same for rows that share a key, which is surer evidence of a clump
_CUTS, _GAPS = 16, 3  # of each tree of clusters: the cuts at evenly spaced sizes, and those at its widest gaps
_SHARED_STEP = 0.2  # of a small difference between two random rows; in a column that neighbours share, they differ less


class Space(NamedTuple):
    """One way to measure distance, applied to the table."""

    distance: Distance
    among_labels: np.ndarray  # (labelled rows, labelled rows)
    of_unlabelled: np.ndarray  # (unlabelled rows,): to the nearest label

    def to_other_groups(self, groups: np.ndarray) -> np.ndarray:
        """Each labelled row's distance to the nearest label of another group."""
        return np.where(groups[:, None] == groups, np.inf, self.among_labels).min(1)


class Clumps(NamedTuple):
    """A grouping, and what it came from."""

    groups: np.ndarray
    key_columns: np.ndarray  # positions among the coordinates; rows that agree in all of them share a group
    clustered_in: list[Space]

    @classmethod
    def by_key(cls, points: Points, key_columns: np.ndarray) -> "Clumps":
        return cls(groups_by_key(points, key_columns), key_columns, [])


def spaces_of(model: LatentModel, points: Points, labelled: pd.DataFrame, unlabelled: pd.DataFrame) -> list[Space]:
    """The distances in each embedded column, in the columns that neighbours share, in all inputs, and in any kernel.

    They come in that order. `points` are those of the `labelled` rows.
    """
    schema = model.schema

    def space_of(distance: Distance) -> Space:
        return Space(distance, distance(schema, labelled), nearest(distance, schema, unlabelled))

    spaces = [space_of(InputDistance.of(points))]
    if by_kernel := kernel_distance(model, labelled):
        spaces.append(space_of(by_kernel))
    shared = _shared_by_neighbours(points, spaces[-1])
    if 1 < len(shared) < points.z.shape[1]:
        spaces.insert(0, space_of(InputDistance.of(points, shared)))
    return [space_of(EmbeddedDistance.of(source, labelled)) for source in schema.distance_sources] + spaces


def _shared_by_neighbours(points: Points, space: Space) -> np.ndarray:
    """The numeric coordinates in which each row hardly differs from its nearest neighbour.

    What describes a subject hardly differs between its visits, while the other columns hide that they are siblings.
    """
    z = np.nan_to_num(points.z)
    neighbours = (space.among_labels + np.diag(np.full(len(z), np.inf))).argmin(1)
    steps_to_neighbours = np.median(np.abs(z - z[neighbours]), axis=0)
    small_random_steps = np.quantile(np.abs(z - np.random.default_rng(0).permutation(z)), 0.25, axis=0)
    return np.flatnonzero(steps_to_neighbours < _SHARED_STEP * small_random_steps)


def joins_rows(groups: np.ndarray) -> bool:
    """Whether any two rows share a group."""
    return bool(groups.max() + 1 < len(groups))


def can_hold_out(groups: np.ndarray, min_groups: int, max_share: float = _MAX_CLUSTER_SHARE) -> bool:
    sizes = np.bincount(groups)
    return len(sizes) >= min_groups and sizes.max() <= max_share * len(groups)


def groups_by_key(points: Points, columns: np.ndarray) -> np.ndarray:
    """Rows that agree in all of the `columns` share a group. A row that lacks one of those values is alone.

    If such groups are too few or too large to hold out, every row is alone.
    """
    singles = np.arange(len(points.z))
    keys = pd.factorize(row_keys(points, columns))[0] if len(columns) else singles
    lacks_value = points.missing[:, columns].any(1)
    groups = pd.factorize(np.where(lacks_value, len(keys) + singles, keys))[0]
    return groups if can_hold_out(groups, MIN_GROUPS, _MAX_KEY_SHARE) else singles


def repeating_shares(values: np.ndarray) -> np.ndarray:
    """For each column, the share of the rows whose value occurs in another row too."""
    equals_next = np.diff(np.sort(values, axis=0), axis=0) == 0
    edge = np.zeros((1, values.shape[1]), bool)
    repeats = np.r_[edge, equals_next] | np.r_[equals_next, edge]
    return repeats.sum(0) / (~np.isnan(values)).sum(0).clip(1)


def clusterings(distances: np.ndarray, groups: np.ndarray) -> Iterator[np.ndarray]:
    """Coarser groupings that split none of the `groups`, and that can be held out.

    Single linkage finds clumps of any size that stand apart. Ward's cuts a continuous cloud into compact blocks.
    """
    condensed = squareform(np.where(groups[:, None] == groups, 0, (distances + distances.T) / 2), checks=False)
    count = groups.max() + 1
    evenly_spaced = np.geomspace(min(MIN_CLUSTERS, count), count, _CUTS).astype(int)
    for method in "single", "ward":
        tree = linkage(condensed, method)
        for clusters in np.union1d(evenly_spaced, _counts_at_gaps(tree)):
            cut = pd.factorize(fcluster(tree, min(clusters, count), "maxclust"))[0]
            if can_hold_out(cut, clusters if _MIN_CLUSTERS_AFTER_GAP <= clusters < MIN_CLUSTERS else MIN_CLUSTERS):
                yield cut


def _counts_at_gaps(tree: np.ndarray) -> np.ndarray:
    """The numbers of clusters just before the merges whose distance grows most. There, clumps are complete."""
    heights = tree[:, 2]
    growth = np.diff(heights) / (heights[:-1] + heights.mean() * 0.1 + 1e-300)
    return len(tree) - np.argsort(-growth)[:_GAPS]
