"""One cell with unlike views: train the heads, join them on held-out images, and count the test images."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.lr_scheduler import OneCycleLR

from probdicom.minimums import USUAL_LEVEL, needed_for
from probdicom.training.batches import Batch
from probdicom.training.dicom import DiCoMObjective
from probdicom.training.scope import seeded
from probdicom.training.trainer import train
from studies.crowd.cache import Example, load
from studies.crowd.cell import counter_path, summarised
from studies.crowd.counters import UnlikeCounter, save_counter
from studies.crowd.heads import Heads, patches_of, pooled, steadied
from studies.crowd.joining import Joining, log_ratio
from studies.crowd.weights import pretrained_front

FOLDS, EPOCHS, STEPS = 3, 4, 100
Files = tuple[Path, ...]  # of one scene at one zoom, for each front end
Rows = tuple[Tensor, Tensor]  # patches, (rows, channels), and their people per cell, (rows, 1)


class Recipe(NamedTuple):
    """How heads are trained. A step draws so many patches at each zoom, of labelled and of unlabelled images."""

    labelled: Mapping[float, int]
    unlabelled: Mapping[float, int]
    kappa_csc: float = 0.0  # at 0, the supervised consensus labels the unlabelled images instead
    dropout: float = 0.4
    learning_rate: float = 1e-2
    weight_decay: float = 0.4


SUPERVISED = Recipe(labelled={1.0: 256, 0.5: 128}, unlabelled={})
METHODS = {
    "supervised": SUPERVISED,
    "co-regression": SUPERVISED._replace(unlabelled={1.0: 192, 0.5: 64}, kappa_csc=0.1),
    "self-taught": Recipe({1.0: 128, 0.7: 32, 0.5: 32}, {1.0: 128, 0.7: 128, 0.5: 64}, dropout=0.3, weight_decay=0.05),
}


class Benchmark(NamedTuple):
    """What all cells share."""

    fronts: dict[str, Path]  # each one's weights
    epochs: int
    train: dict[float, list[Files]]  # by zoom
    test: list[Files]
    longest_side: int
    device: torch.device
    out: Path
    settings: dict[str, Any]

    def read(self, files: Files) -> Example:
        return _read(tuple(self.fronts), files)


@cache
def _read(fronts: Sequence[str], files: Files) -> Example:
    """Its inputs are in patches and its density in cells. A process pools each file once, for all its cells."""
    examples = [load(path) for path in files]
    return Example(patches_of(fronts, [example.inputs for example in examples]), examples[0].density.clone())


def run(benchmark: Benchmark, method: str, labels: int, seed: int) -> dict[str, Any]:
    """A seed labels the same images as it does for the other networks, so all their results are paired."""
    start = time.process_time()
    order = np.random.default_rng(seed).permutation(len(benchmark.train[1.0]))
    labelled, unlabelled = order[:labels], order[labels:]
    folds = np.array_split(labelled, min(FOLDS, labels))
    subsets = [*(np.setdiff1d(labelled, fold) for fold in folds), labelled]  # without each fold, then whole

    def join(heads: Sequence[Heads]) -> tuple[Joining, Tensor]:
        scenes = ([benchmark.train[1.0][index] for index in fold] for fold in folds)
        views, counts = map(torch.cat, zip(*map(count, [benchmark] * len(folds), heads, scenes), strict=True))
        return Joining.fit(views, counts), log_ratio(views, counts[:, None])

    recipe = METHODS[method]
    teachers: list[tuple[Heads, Joining] | None] = [None] * len(subsets)
    if recipe.unlabelled and not recipe.kappa_csc:  # each fold has a teacher of its own, which never saw it
        supervised = [fit(benchmark, SUPERVISED, subset, [], seed) for subset in subsets]
        joining = join(supervised)[0]
        teachers = [(heads, joining) for heads in supervised]
    trained = [fit(benchmark, recipe, part, unlabelled, seed, by) for part, by in zip(subsets, teachers, strict=True)]
    joining, held_out = join(trained)

    fronts = {name: pretrained_front(name, path) for name, path in benchmark.fronts.items()}
    counter = UnlikeCounter(fronts, trained[-1].cpu(), joining, benchmark.longest_side)
    save_counter(counter, counter_path(benchmark.out, method, labels, seed))
    views, counts = count(benchmark, trained[-1].to(benchmark.device), benchmark.test)
    predicted = joining.consensus(views)
    result: dict[str, Any] = summarised((predicted - counts).numpy())
    if labels >= needed_for(USUAL_LEVEL):
        lower, upper = joining.interval(predicted, USUAL_LEVEL)
        result["coverage"] = float(((lower <= counts) & (counts <= upper)).float().mean())
        result["width"] = float((upper - lower).sum() / counts.sum())
    for name, alone, weight in zip(fronts, views.T, joining.weights, strict=True):
        result |= {f"mae_{name}": float((alone - counts).abs().mean()), f"weight_{name}": float(weight)}
    for (i, first), (j, second) in combinations(enumerate(fronts), 2):
        result[f"correlation_{first}_{second}"] = float(held_out.T.corrcoef()[i, j])
    return result | {"seconds": time.process_time() - start}


def fit(
    benchmark: Benchmark,
    recipe: Recipe,
    labelled: Sequence[int] | np.ndarray,
    unlabelled: Sequence[int] | np.ndarray,
    seed: int,
    teacher: tuple[Heads, Joining] | None = None,
) -> Heads:
    """DiCoM's objective on the common trainer. At κ_div = 0 each head must fit the labels by itself."""

    def scenes(indices: Sequence[int] | np.ndarray, zoom: float) -> list[Example]:
        return [benchmark.read(benchmark.train[zoom][index]) for index in indices]

    known = [(rows_of(scenes(labelled, zoom)), size) for zoom, size in recipe.labelled.items()]
    unknown = []
    sizes = recipe.unlabelled if len(unlabelled) else {}
    if teacher is None:
        unknown = [(rows_of(scenes(unlabelled, zoom)), size) for zoom, size in sizes.items()]
    else:  # it reads each image plainly; the heads must match it on a shrunk and mirrored copy, through dropout
        maps = [teacher[1].consensus(teacher[0].maps(x, density.shape)) for x, density in scenes(unlabelled, 1.0)]
        for zoom, size in sizes.items():
            pairs = zip(scenes(unlabelled, zoom), maps, strict=True)
            known.append((rows_of([Example(x, resized(read, own.shape)) for (x, own), read in pairs]), size))

    with seeded(seed, benchmark.device):
        heads = Heads(list(benchmark.fronts), recipe.dropout)
        heads.adapt(known[0][0][0])
        objective = DiCoMObjective(heads, torch.zeros(1), torch.tensor([recipe.kappa_csc])).to(benchmark.device)
        optimizer = torch.optim.AdamW(heads.parameters(), weight_decay=recipe.weight_decay, fused=True)
        train(
            objective,
            PatchBatches(known, unknown, benchmark.device),
            None,
            optimizer,
            max_epochs=benchmark.epochs,
            max_grad_norm=1e-3,  # far below any norm, so that every step counts alike
            scheduler=OneCycleLR(optimizer, recipe.learning_rate, benchmark.epochs * STEPS, pct_start=0.15),
        )
    return heads


@dataclass
class PatchBatches:
    """A step draws the given number of rows from each pool, with replacement."""

    labelled: list[tuple[Rows, int]]
    unlabelled: list[tuple[Rows, int]]
    device: torch.device

    def __iter__(self) -> Iterator[Batch]:
        for _ in range(STEPS):
            x, density = self._draw(self.labelled)
            yield Batch(x, steadied(density), self._draw(self.unlabelled)[0] if self.unlabelled else x[:0])

    def _draw(self, pools: list[tuple[Rows, int]]) -> list[Tensor]:
        drawn = []
        for (x, density), size in pools:
            rows = torch.randint(len(x), (size,), device="cpu")
            drawn.append((x.index_select(0, rows), density[rows]))
        return [torch.cat(part).to(self.device) for part in zip(*drawn, strict=True)]


def rows_of(scenes: Sequence[Example]) -> Rows:
    patches = torch.cat([scene.inputs.flatten(0, 1) for scene in scenes])
    return patches, torch.cat([pooled(scene.density[..., None]).flatten(0, 1) for scene in scenes])


def resized(density: Tensor, grid: Sequence[int]) -> Tensor:
    """The same people on another grid."""
    shares = F.interpolate(density[None, None], tuple(grid), mode="bilinear", antialias=True)[0, 0]
    return shares * (density.sum() / shares.sum().clamp_min(1e-12))


def count(benchmark: Benchmark, heads: Heads, scenes: Sequence[Files]) -> tuple[Tensor, Tensor]:
    """The views' counts, (images, M), and the true ones."""
    examples = [benchmark.read(files) for files in scenes]
    views = torch.stack([heads.maps(x, density.shape).sum((0, 1)) for x, density in examples])
    return views, torch.stack([density.sum() for _, density in examples])
