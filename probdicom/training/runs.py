"""The run axis.

A module that holds several runs has them on the first axis of everything in its `state_dict`; constants
that all runs share are non-persistent buffers. A module that holds one run can be any module.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


def clip_gradients(gradients: Sequence[Tensor], runs: int, max_norm: float) -> None:
    """Scale each run's gradient down to a norm of at most `max_norm`, whatever the other runs' are."""
    norms = torch.stack([torch.linalg.vector_norm(gradient.reshape(runs, -1), dim=1) for gradient in gradients])
    factors = (max_norm / torch.linalg.vector_norm(norms, dim=0)).clamp_(max=1.0)
    for gradient in gradients:
        gradient.mul_(factors.view(-1, *[1] * (gradient.ndim - 1)) if runs > 1 else factors[0])


def keep_runs(module: nn.Module, runs: Tensor, optimizer: torch.optim.Optimizer | None = None) -> None:
    """Shrink `module`, and its optimiser's momentum with it, to the runs at the positions `runs`."""
    replaced = replace_state(module, lambda _, tensor: tensor[runs.to(tensor.device)])
    if optimizer is None:
        return
    for group in optimizer.param_groups:
        for position, old in enumerate(group["params"]):
            group["params"][position] = replaced[old]
            optimizer.state[replaced[old]] = {
                key: value[runs.to(value.device)] if getattr(value, "shape", None) == old.shape else value
                for key, value in optimizer.state.pop(old, {}).items()
            }


def replace_state(module: nn.Module, replacement: Callable[[str, Tensor], Tensor]) -> dict[Tensor, Tensor]:
    """Swap each tensor of the `state_dict` for `replacement(name, tensor)`, of any shape. Maps old to new."""
    replaced = {}
    for name, old in module.state_dict(keep_vars=True).items():
        new = replacement(name, old.detach())
        if isinstance(old, nn.Parameter):
            new = nn.Parameter(new, old.requires_grad)
        owner, _, attribute = name.rpartition(".")
        setattr(module.get_submodule(owner), attribute, new)
        replaced[old] = new
    return replaced
