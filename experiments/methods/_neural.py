"""What the neural methods share: DiCoM's network, optimiser and trainer, with their settings as runs."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from methods import Fit, Task
from probdicom.training.batches import Batches
from probdicom.training.runs import keep_runs
from probdicom.training.scope import seeded
from probdicom.training.trainer import train
from probdicom.views.neural.base import LocalModule
from probdicom.views.neural.layers import StackedMLP
from probdicom.views.neural.networks import BODY_WIDTHS, HEAD_WIDTH
from probdicom.views.neural.search import MAX_GRAD_NORM, paper_sgd, search_table


class Network(LocalModule):
    """One of DiCoM-N's views for each run. Shapes: ([runs,] rows, inputs) -> (runs, rows, last of `head`)."""

    def __init__(
        self, runs: int, inputs: int, body: Sequence[int] = BODY_WIDTHS, head: Sequence[int] = (HEAD_WIDTH, 1)
    ) -> None:
        super().__init__()
        self.body = StackedMLP(runs, 1, inputs, *body, relu=True)
        self.head = StackedMLP(runs, 1, body[-1], *head, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x.unsqueeze(-3)))[:, 0]


class Objective(nn.Module):
    """`forward(batch)` gives each run's loss. Each setting becomes a buffer of its name, with an entry per run."""

    def __init__(self, **grid: Sequence[float]) -> None:
        super().__init__()
        rows = torch.tensor(list(product(*grid.values())), dtype=torch.float64)
        self.grid = dict(zip(grid, rows.T, strict=True))
        self.runs = len(rows)
        for name, values in self.grid.items():
            self.register_buffer(name, values.float())

    def predict(self, x: Tensor) -> Tensor:
        """Shapes: (rows, inputs) -> (runs, rows)."""
        raise NotImplementedError

    def optimizer(self, learning_rate: float) -> torch.optim.Optimizer:
        return paper_sgd([weight for weight in self.parameters() if weight.requires_grad], learning_rate)


def fit_runs(build: Callable[[], Objective], task: Task, batches: Iterable[Any] | None = None) -> Fit:
    """Train every run of the objective, each to its own best epoch, and keep the best run."""
    protocol, device = task.protocol, task.rows.x.device
    with seeded(task.seed, device):
        objective = build().to(device)
        outcome = train(
            objective,
            batches or Batches(task.rows, protocol.batch_size),
            lambda: task.validation_loss(objective.predict(task.validation.x)),
            objective.optimizer(protocol.learning_rate),
            runs=objective.runs,
            max_epochs=protocol.max_epochs,
            patience=protocol.patience,
            max_grad_norm=MAX_GRAD_NORM,
            progress="training" if task.verbose else None,
        )
    keep_runs(objective, outcome.score.argmin()[None])
    objective.cpu().requires_grad_(False)
    return Fit(lambda x: objective.predict(x)[0], search_table(objective.grid, outcome))


def mean_square(differences: Tensor) -> Tensor:
    """Shapes: (runs, rows, outputs) -> (runs,)."""
    return differences.square().mean((1, 2))
