"""A training step as machine code, derived from the objective itself."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import eval_guards

from probdicom.training.batches import Batch
from probdicom.training.runs import clip_gradients


class CompiledGradients:
    """A stand-in for the trainer's `backpropagate` that runs no Python between the batch and the gradients.

    `torch.compile` cannot follow Pyro's handlers, so the step is first recorded as the tensor operations that
    they issue, with symbolic sizes. One recording then serves every number of runs, rows and inputs.

    Anything outside the `state_dict` is recorded as a constant: share an instance only between objectives that
    differ in nothing else. They must not branch on a tensor's value, or change their buffers.
    """

    def __init__(self, backend: str = "inductor") -> None:
        self.backend = backend
        self._recordings: list[tuple[Any, Callable[..., Any]]] = []
        self._by_shapes: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self._parameters: list[nn.Parameter] = []
        self._state: dict[str, Tensor] = {}

    def __call__(self, objective: nn.Module, parameters: list[nn.Parameter], batch: Batch, max_norm: Any) -> Tensor:
        if parameters is not self._parameters:  # a new epoch, before which runs may have left
            self._parameters, self._state = parameters, objective.state_dict()
        tensors = (*self._state.values(), *batch)
        key = tuple(tensor.shape for tensor in tensors)
        if key not in self._by_shapes:
            self._by_shapes[key] = self._step_for(objective, tensors, max_norm)
        with torch.no_grad():
            losses, *gradients = self._by_shapes[key](*tensors)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        return losses

    def _step_for(self, objective: nn.Module, tensors: Sequence[Tensor], max_norm: float | None) -> Callable[..., Any]:
        for graph, step in self._recordings:
            if eval_guards(graph, *tensors, ignore_static=False):
                return step
        names = {tensor: name for name, tensor in objective.state_dict(keep_vars=True).items()}

        def loss_and_gradients(*tensors: Tensor) -> list[Tensor]:
            state = dict(zip(names.values(), tensors, strict=False))
            trained = {names[weight]: state[names[weight]].detach().requires_grad_() for weight in self._parameters}
            losses = torch.func.functional_call(objective, state | trained, (Batch(*tensors[len(state) :]),))
            # A fused optimiser reads a gradient in its parameter's memory order.
            gradients = [gradient.contiguous() for gradient in torch.autograd.grad(losses.sum(), [*trained.values()])]
            if max_norm is not None:
                clip_gradients(gradients, losses.shape[0], max_norm)
            return [losses.detach(), *gradients]

        graph = make_fx(loss_and_gradients, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*tensors)
        options: Any = {"fallback_random": True} if self.backend == "inductor" else None  # the same noise as uncompiled
        self._recordings.append((graph, torch.compile(graph, dynamic=True, backend=self.backend, options=options)))
        return self._recordings[-1][1]
