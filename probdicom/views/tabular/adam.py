"""PyTorch's AdamW step without `Optimizer`'s set-up, which imports the compiler: that takes half as long as a fit."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.adamw import adamw


class Adam(torch.optim.Optimizer):
    """Each of the `groups` has its params, lr and weight_decay. `schedule` has a factor on lr for each step."""

    def __init__(self, groups: list[dict[str, Any]], betas: tuple[float, float], schedule: Iterable[float]) -> None:
        self.param_groups, self.schedule = groups, iter(schedule)
        self.settings: dict[str, Any] = dict(beta1=betas[0], beta2=betas[1], eps=1e-8, amsgrad=False, maximize=False)
        self.state: Any = {
            weight: dict(mean=torch.zeros_like(weight), square=torch.zeros_like(weight), step=weight.new_zeros(()))
            for weight in self._weights()
        }

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        factor = float(next(self.schedule))
        for group in self.param_groups:
            weights, rates = group["params"], {"lr": factor * group["lr"], "weight_decay": group["weight_decay"]}
            means, squares, steps = ([self.state[w][name] for w in weights] for name in ("mean", "square", "step"))
            adamw(weights, [w.grad for w in weights], means, squares, [], steps, fused=True, **rates, **self.settings)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for weight in self._weights():
            weight.grad = None

    def _weights(self) -> list[torch.Tensor]:
        return [weight for group in self.param_groups for weight in group["params"]]
