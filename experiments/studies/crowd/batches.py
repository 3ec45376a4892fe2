"""Batches of labelled and unlabelled scenes, as random crops or whole."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from probdicom.training.batches import Batch
from studies.crowd.cache import Example


class Crops(NamedTuple):
    """The windows that a step takes of each kind, their side in cells of the density map, and an epoch's steps."""

    labelled: int
    unlabelled: int
    side: int
    steps: int


@dataclass
class SceneBatches:
    """Without `crops`, an epoch is one pass over the labelled scenes, each whole and beside an unlabelled one.

    The two kinds are drawn from separate streams, so that all methods see the same labelled batches.
    """

    labelled: Sequence[Example]
    unlabelled: Sequence[Example]
    crops: Crops | None
    generator: torch.Generator  # the trainer keeps it in its checkpoint
    device: torch.device

    def __len__(self) -> int:
        return self.crops.steps if self.crops else len(self.labelled)

    def __iter__(self) -> Iterator[Batch]:
        seed = int(torch.randint(2**62, (), generator=self.generator, device="cpu"))
        streams = np.random.default_rng(seed).spawn(2)
        sizes = (self.crops.labelled, self.crops.unlabelled) if self.crops else (1, 1)
        labelled, unlabelled = map(self._draws, (self.labelled, self.unlabelled), sizes, streams)
        for x, y in islice(labelled, len(self)):
            yield Batch(x, y, next(unlabelled)[0] if self.unlabelled else x[:0])

    def _draws(self, scenes: Sequence[Example], size: int, random: Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """Endless stacks of inputs and of flat density maps, from shuffled passes over the scenes."""
        passes = (scenes[index] for _ in count() for index in random.permutation(len(scenes)))
        while True:
            drawn = (crop(one, self.crops.side, random) if self.crops else one for one in islice(passes, size))
            inputs, maps = zip(*drawn, strict=True)
            yield torch.stack(inputs).to(self.device), torch.stack(maps).flatten(1).to(self.device)


def crop(example: Example, side: int, random: Generator) -> Example:
    """A random window of `side` × `side` cells. A smaller image is tiled: padding would show a border that none has."""
    inputs, density = example
    if min(density.shape) < side:
        repeats = [math.ceil(side / length) for length in density.shape]
        inputs, density = inputs.tile(*repeats, 1), density.tile(repeats)
    stride = len(inputs) // len(density)
    top, left = (random.integers(length - side + 1) for length in density.shape)
    return Example(
        inputs[top * stride : (top + side) * stride, left * stride : (left + side) * stride],
        density[top : top + side, left : left + side],
    )
