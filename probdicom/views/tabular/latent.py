"""The views that unlabelled rows teach. Each finds coordinates without labels, and regresses the label on them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from probdicom.minimums import MIN_LABELS
from probdicom.views.tabular.agreeing import fit_networks
from probdicom.views.tabular.canonical import Projection, tie, whitening
from probdicom.views.tabular.factors import Factors
from probdicom.views.tabular.grouping import find_groups
from probdicom.views.tabular.head import Head, fit_head
from probdicom.views.tabular.training_set import splits

_MIN_COLUMNS, _LABELS_PER_COLUMN = 8, 4  # with more labels than that, they find what unlabelled rows would
_MIN_UNLABELLED, _MIN_ROWS_FOR_NETWORKS = 50, 400
_ROWS, _MAX_CELLS = (3000, 10_000), 600_000
_OWN_AXES, _STEPS, _NETWORK_RIDGE = 12, 500, 0.3


@dataclass(frozen=True)
class FactorReader:
    factors: Factors

    def __call__(self, x: np.ndarray, blank: np.ndarray) -> np.ndarray:
        return self.factors.draws(np.where(blank, np.nan, x[: len(blank)]), len(x) // len(blank)).reshape(len(x), -1)


@dataclass(frozen=True)
class GroupReader:
    """Reads its `columns` through the `steps`, and gives NaN for a row on which all of them are blank."""

    columns: np.ndarray
    steps: tuple[Callable[[np.ndarray], np.ndarray], ...] = ()

    def __call__(self, x: np.ndarray, blank: np.ndarray) -> np.ndarray:
        z = np.where(np.resize(blank[:, self.columns].all(1), len(x))[:, None], np.nan, x[:, self.columns])
        for step in self.steps:
            z = step(z)
        return z


@dataclass(frozen=True)
class LatentViews:
    origins: np.ndarray  # the table's column behind each input that they read
    readers: tuple[FactorReader | GroupReader, ...]
    heads: tuple[tuple[Head, ...], ...]  # (targets, views)

    def __call__(self, x: np.ndarray, blank: np.ndarray) -> np.ndarray:
        """`x` is one or more copies of some rows, which have those `blank` cells. Shape: (len(x), targets, views)."""
        zs = [read(x[:, : len(self.origins)], blank[:, self.origins]) for read in self.readers]
        readings = np.array([[head(z) for head, z in zip(heads, zs, strict=True)] for heads in self.heads])
        return np.moveaxis(readings, -1, 0)


class _Space(NamedTuple):
    """A view before it has seen a label."""

    name: str
    reader: FactorReader | GroupReader
    z: np.ndarray  # (rows, coordinates)
    sizes: np.ndarray  # how much each coordinate is expected to matter


class Inputs(NamedTuple):
    """The labelled rows come first."""

    table: pd.DataFrame
    x: np.ndarray  # the table in standardised numbers, with its blanks filled
    origins: np.ndarray  # the table's column behind each of the first columns of `x`
    groups: Mapping[str, np.ndarray]  # of the table's columns, if the user named any
    effort: float
    seed: int
    device: torch.device


def fit_latent(
    inputs: Inputs, y: np.ndarray, weight: np.ndarray, fold: np.ndarray
) -> tuple[LatentViews | None, list[str], np.ndarray]:
    """The views that suit the table, their names, and their held-out readings (rows, targets, views).

    `y` is (labelled rows, targets), standardised.
    """
    spaces = list(_spaces(inputs, len(y)))
    held_out, heads = np.empty((*y.shape, len(spaces))), []
    for target, labels in enumerate(y.T):
        own = []
        for index, space in enumerate(spaces):
            z = space.z[: len(y)]
            *without, whole = fit_head(z, labels, weight, fold, space.sizes, space.z[~np.isnan(space.z[:, 0])])
            for head, (_, held) in zip(without, splits(fold), strict=True):
                held_out[held, target, index] = head(z[held])
            own.append(whole)
        heads.append(tuple(own))
    views = LatentViews(inputs.origins, tuple(space.reader for space in spaces), tuple(heads)) if spaces else None
    return views, [space.name for space in spaces], held_out


def _spaces(inputs: Inputs, labelled: int) -> Iterator[_Space]:
    named = {name: np.flatnonzero(np.isin(inputs.origins, own)) for name, own in inputs.groups.items()}
    columns = len(inputs.origins)
    others = labelled + np.random.default_rng(inputs.seed).permutation(len(inputs.x) - labelled)
    known = inputs.x[:labelled, :columns]
    dense = ((known != np.median(known, 0)).mean(0) > 0.2).sum()  # rare flags and words say little of any factor
    suits = len(others) >= _MIN_UNLABELLED and dense >= max(_MIN_COLUMNS, labelled / _LABELS_PER_COLUMN)
    if not (suits or named):
        return
    rows = np.r_[:labelled, others[: np.clip(_MAX_CELLS // max(columns, 1), *_ROWS)]]
    x, blank = inputs.x[rows, :columns], inputs.table.iloc[rows].isna().to_numpy()[:, inputs.origins]
    if suits:
        cells = np.where(blank, np.nan, x)
        factors = Factors.of(cells, inputs.seed)
        if len(factors.sizes):
            yield _Space("factors", FactorReader(factors), factors(cells), factors.sizes**0.35)

    groups = named or find_groups(x, list(map(str, inputs.table.columns[inputs.origins])), inputs.seed)
    readers = {
        name: GroupReader(own) for name, own in groups.items() if (~blank[:labelled, own]).any(1).sum() >= MIN_LABELS
    }
    blocks = [read(x, blank) for read in readers.values()]
    if not blocks:
        return
    shared = tie(blocks, inputs.seed)
    if named or len(shared.agreement):
        for (name, read), block, projection in zip(readers.items(), blocks, shared.projections, strict=True):
            yield _linear(name, read, block, projection, shared.agreement)
    yield from _neural(readers, blocks, inputs, labelled)


def _linear(name: str, read: GroupReader, block: np.ndarray, shared: Projection, agreement: np.ndarray) -> _Space:
    """The coordinates that the group shares with others, and then its own principal ones."""
    own = whitening(block).weights[:, :_OWN_AXES]
    spread = 1 / np.linalg.norm(own, axis=0)
    both = Projection(shared.loc, np.hstack([shared.weights, own]))
    sizes = np.r_[agreement, 0.5 * agreement.max(initial=0.1) * np.sqrt(spread / spread.max(initial=0))]
    return _Space(f"{name}: linear", GroupReader(read.columns, (both,)), both(block), sizes)


def _neural(
    readers: dict[str, GroupReader], blocks: list[np.ndarray], inputs: Inputs, labelled: int
) -> Iterator[_Space]:
    """The networks' outputs are tied on rows that they did not train on, where agreement cannot be memorised."""
    paired = np.flatnonzero(np.sum([~np.isnan(block[:, 0]) for block in blocks], 0) > 1)
    if len(paired) < _MIN_ROWS_FOR_NETWORKS:
        return
    training = paired[np.clip(labelled, len(paired) // 6, len(paired) // 2) :]
    whiteners = [whitening(block, _NETWORK_RIDGE) for block in blocks]
    white = [whiten(block) for whiten, block in zip(whiteners, blocks, strict=True)]
    steps = max(round(_STEPS * inputs.effort), 1)
    networks = fit_networks([own[training] for own in white], steps, inputs.seed, inputs.device)
    outputs = [network(own) for network, own in zip(networks, white, strict=True)]
    shared = tie([np.delete(own, training, 0) for own in outputs], inputs.seed)
    if len(shared.agreement):
        chains = zip(whiteners, networks, shared.projections, strict=True)
        for (name, read), own, maps in zip(readers.items(), outputs, chains, strict=True):
            yield _Space(f"{name}: network", GroupReader(read.columns, maps), maps[-1](own), shared.agreement**2)
