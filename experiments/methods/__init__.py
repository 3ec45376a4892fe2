"""The methods of `uci.py` other than DiCoM itself. To add one, add a file here.

`my_method.py` is the method `my-method`. It defines `fit(task: Task) -> Fit`; `label_propagation.py` is a short
example, and `mean_teacher.py` one on the batched trainer. Files that start with an underscore are not methods.
"""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.distributions import Distribution

from probdicom.training.batches import Batch

Predict = Callable[[Tensor], Tensor | np.ndarray]


@dataclass(frozen=True)
class Protocol:
    """How hard every method searches. The κ are DiCoM's grid; other methods have small grids of their own."""

    kappas: tuple[float, ...]
    max_epochs: int
    patience: int
    learning_rate: float
    batch_size: int = 32
    compile: bool = False


class Task(NamedTuple):
    """One split, standardised and on its device, and the same for every method. It holds no test row."""

    rows: Batch  # x (labelled rows, inputs), y (labelled rows, 1), unlabelled (rows, inputs)
    validation: Batch
    seed: int
    protocol: Protocol
    verbose: bool = False

    def arrays(self, max_unlabelled: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, y (rows,) and a random sample of the unlabelled rows, for methods outside PyTorch."""
        x, y, unlabelled = self.rows
        sample = np.random.default_rng(self.seed).permutation(len(unlabelled))[:max_unlabelled]
        return x.cpu().numpy(), y[:, 0].cpu().numpy(), unlabelled[sample].cpu().numpy()

    def validation_loss(self, predictions: Tensor | np.ndarray) -> Tensor:
        """Mean squared error. Shapes: (..., validation rows) -> (...)."""
        y = self.validation.y[:, 0]
        return (torch.as_tensor(predictions, device=y.device) - y).square().mean(-1)

    def best_of(self, trained: Callable[..., Predict], **grid: Sequence[float]) -> "Fit":
        """Call `trained(**setting)` for each combination in `grid`, and keep the one that validation prefers."""
        settings = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        candidates = [trained(**setting) for setting in settings]
        losses = [float(self.validation_loss(predict(self.validation.x.cpu()))) for predict in candidates]
        search = {name: [setting[name] for setting in settings] for name in grid} | {"validation_loss": losses}
        return Fit(candidates[np.nanargmin(losses)], search)


class Fit(NamedTuple):
    """The setting that validation chose. Its functions map standardised rows, on the CPU, to (rows,)."""

    predict: Predict
    search: Mapping[str, ArrayLike]  # a column per setting, and `validation_loss`, with an entry per setting tried
    spread: Callable[[Tensor], Tensor] | None = None  # of a Gaussian; by default, that of the validation residuals
    label: Callable[[Tensor], Distribution] | None = None  # in that Gaussian's place, over float64 labels


def names() -> list[str]:
    return [file.name.replace("_", "-") for file in pkgutil.iter_modules(__path__) if not file.name.startswith("_")]


def fit(name: str, task: Task) -> Fit:
    return import_module(f"{__name__}.{name.replace('-', '_')}").fit(task)
