"""Mean Teacher (Tarvainen and Valpola, 2017): a student must agree with a running average of itself.

The two see different noise on the same rows. The teacher predicts.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from methods import Fit, Task
from methods._neural import Network, Objective, fit_runs, mean_square
from probdicom.training.batches import Batch

DECAY, RAMP_STEPS = 0.99, 200


class MeanTeacher(Objective):
    weight: Tensor
    noise: Tensor

    def __init__(self, inputs: int, weight: Sequence[float] = (0.1, 1), noise: Sequence[float] = (0.05, 0.2)) -> None:
        super().__init__(weight=weight, noise=noise)
        self.student = Network(self.runs, inputs)
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)
        self.steps = 0

    def forward(self, batch: Batch) -> Tensor:
        self.steps += 1
        for average, current in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            average.lerp_(current.detach(), max(1 - DECAY, 1 / self.steps))  # at first, the plain mean
        x = torch.cat([batch.x, batch.unlabelled])
        student, teacher = (
            network(x + self.noise[:, None, None] * torch.randn_like(x)) for network in (self.student, self.teacher)
        )
        ramp = min(self.steps / RAMP_STEPS, 1)  # an untrained teacher has nothing to teach
        return mean_square(student[:, : len(batch.y)] - batch.y) + ramp * self.weight * mean_square(student - teacher)

    def predict(self, x: Tensor) -> Tensor:
        return self.teacher(x)[..., 0]


def fit(task: Task) -> Fit:
    return fit_runs(lambda: MeanTeacher(task.rows.x.shape[1]), task)
