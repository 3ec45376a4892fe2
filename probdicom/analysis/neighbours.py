"""Which rows a model finds alike: a row's nearest labelled ones, and a few rows that are typical of many."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import euclidean_distances
from sklearn.utils import gen_batches
from tqdm.auto import tqdm

from probdicom.columns.features import Features
from probdicom.model.labelled_rows import LabelledRows
from probdicom.model.target import TargetModel
from probdicom.views.tabular.kernel_sum import KernelSum

_BATCH_ROWS, _BATCH_PAIRS = 1024, 2**20  # are compared at once, so that memory does not grow with the table
_MAX_CANDIDATES = 1000  # for typical rows; their matrix of distances takes a tenth of a second
_EXCHANGE_ROUNDS = 3  # later ones hardly ever find a better row


def squared_distances(model: TargetModel, rows: Features, others: Features) -> np.ndarray:
    """The model's own squared distance between each pair. Shape: (rows, others).

    It is the mean over the kernels of its Gaussian processes, which stress the inputs that the label depends on. The
    paper's networks have no kernel, and get the Euclidean distance in the standardised inputs.
    """
    processes = [view.predictor for view in model.latent.views.members if hasattr(view.predictor, "distances")]
    if not processes:
        return euclidean_distances(rows.standard.astype(float), others.standard.astype(float), squared=True)
    return np.mean([process.distances(rows, others) ** 2 for process in processes], axis=0)


def neighbours(
    model: TargetModel, labelled: LabelledRows, table: pd.DataFrame, count: int, verbose: bool
) -> np.ndarray:
    """Each row's nearest labelled rows, as positions in the fitted table, the nearest first. Shape: (rows, count)."""
    if count > len(labelled.positions):
        raise ValueError(f"count is {count}, but the model learned from only {len(labelled.positions)} labels.")
    nearest, candidates = np.empty((len(table), count), np.int64), labelled.table(table.columns)
    with tqdm(total=len(table), desc="comparing rows", unit="row", delay=2, leave=False, disable=not verbose) as bar:
        for part in model.split(table):
            positions = np.flatnonzero(part.rows)
            for batch, squares in _batches_of_distances(part.model, part.table, candidates):
                nearest[positions[batch]] = squares.argsort(axis=1, kind="stable")[:, :count]
                bar.update(len(squares))
    return labelled.positions[nearest]


def _batches_of_distances(
    model: TargetModel, table: pd.DataFrame, candidates: pd.DataFrame
) -> Iterator[tuple[slice, np.ndarray]]:
    """Slices of `table`, each with its rows' squared distances to the `candidates`."""
    latent = model.latent
    others = latent.inputs(candidates)
    # Where columns are embedded, the last of these kernels reads all of them and the table too.
    sums = [view.predictor for view in latent.views.members if isinstance(view.predictor, KernelSum)]
    for batch in gen_batches(len(table), int(np.clip(_BATCH_PAIRS // len(candidates), 1, _BATCH_ROWS))):
        rows = latent.inputs(latent.schema.time_clamp.transform(latent.corrected(table.iloc[batch])))
        if sums:
            yield batch, sums[-1].squared_distances(rows, others)
        else:
            yield batch, squared_distances(model, rows.features, others.features)


def typical_rows(model: TargetModel, table: pd.DataFrame, few: int, many: int) -> pd.DataFrame:
    """Up to `many` rows that are spread as all of `table` are, and of which the first `few` are so too.

    This is kernel herding: each next row is the one that most lowers the maximum mean discrepancy from the table. The
    first `few` are then exchanged for better ones, and the most central of them is put first.
    """
    if len(table) > _MAX_CANDIDATES:
        table = table.iloc[np.random.default_rng(0).choice(len(table), _MAX_CANDIDATES, replace=False)]
    features = model.latent.schema.features(table)
    squares = squared_distances(model, features, features)
    to_all = squares.mean(1)

    def best_beside(chosen: list[int]) -> int:
        cost = (len(chosen) + 1) * to_all - squares[chosen].sum(0)
        cost[chosen] = np.inf
        return int(cost.argmin())

    chosen: list[int] = []
    while len(chosen) < min(few, len(table)):
        chosen.append(best_beside(chosen))
    for _ in range(_EXCHANGE_ROUNDS * len(chosen)):
        chosen = [*chosen[1:], best_beside(chosen[1:])]
    chosen.sort(key=lambda row: to_all[row])
    while len(chosen) < min(many, len(table)):
        chosen.append(best_beside(chosen))
    return table.iloc[chosen]
