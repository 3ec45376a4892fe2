"""Virtual adversarial training (Miyato et al., 2018): the output must not move when a row is pushed its worst way.

For a Gaussian output the divergence is a squared difference. Its Hessian in the row has rank one, so the power
iteration that finds the worst direction ends at ± the output's gradient, which is taken directly.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from methods import Fit, Task
from methods._neural import Network, Objective, fit_runs, mean_square
from probdicom.training.batches import Batch


class Adversarial(Objective):
    radius: Tensor

    def __init__(self, inputs: int, radius: Sequence[float] = (0.03, 0.1, 0.3, 1)) -> None:
        super().__init__(radius=radius)  # as in the paper, the penalty's weight stays at 1
        self.network = Network(self.runs, inputs)

    def forward(self, batch: Batch) -> Tensor:
        rows = torch.cat([batch.x, batch.unlabelled])
        x = rows.repeat(len(self.radius), 1, 1).requires_grad_()
        clean = self.network(x)
        (gradient,) = torch.autograd.grad(clean.sum(), x, retain_graph=True)
        push = self.radius[:, None, None] * torch.randn_like(rows[:, :1]).sign() * F.normalize(gradient, dim=-1)
        pushed = self.network(rows + push)
        return mean_square(clean[:, : len(batch.y)] - batch.y) + mean_square(pushed - clean.detach())

    def predict(self, x: Tensor) -> Tensor:
        return self.network(x)[..., 0]


def fit(task: Task) -> Fit:
    return fit_runs(lambda: Adversarial(task.rows.x.shape[1]), task)
