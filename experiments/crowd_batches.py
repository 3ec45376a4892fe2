"""Batches of labelled and unlabelled scenes, as random crops or whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from crowd_cache import Example
from torch import Tensor
from torch.nn import functional as F

from probdicom.training.batches import Batch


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
        labelled, unlabelled = map(self._draws, (self.labelled, self.unlabelled), streams)
        for _ in range(len(self)):
            drawn = list(islice(labelled, self.crops.labelled if self.crops else 1))
            others = list(islice(unlabelled, self.crops.unlabelled if self.crops else 1))
            x = self._stack(drawn)
            y = torch.stack([example.density.flatten() for example in drawn]).to(self.device)
            yield Batch(x, y, self._stack(others) if others else x[:0])

    def _draws(self, scenes: Sequence[Example], random: np.random.Generator) -> Iterator[Example]:
        while scenes:
            for index in random.permutation(len(scenes)):
                yield crop(scenes[index], self.crops.side, random) if self.crops else scenes[index]

    def _stack(self, examples: list[Example]) -> Tensor:
        return torch.stack([example.inputs for example in examples]).to(self.device)


def crop(example: Example, side: int, random: np.random.Generator) -> Example:
    """A random window of `side` × `side` cells. What a small image lacks is filled in as empty."""
    stride = len(example.inputs) // len(example.density)
    top, left = (random.integers(max(length - side, 0) + 1) for length in example.density.shape)
    inputs = example.inputs[top * stride : (top + side) * stride, left * stride : (left + side) * stride]
    density = example.density[top : top + side, left : left + side]
    if density.shape == (side, side):
        return Example(inputs, density)
    below, right = (side - length for length in density.shape)
    return Example(F.pad(inputs, (0, 0, 0, right * stride, 0, below * stride)), F.pad(density, (0, right, 0, below)))
