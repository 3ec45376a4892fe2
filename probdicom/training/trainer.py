"""The training loop. It knows no model: only a module that maps a batch to one loss per run."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from tqdm.auto import tqdm

from probdicom.training.checkpoint import Checkpoint, generators
from probdicom.training.runs import clip_gradients, keep_runs, replace_state
from probdicom.training.scope import isolated_pyro

Gradients = Callable[[nn.Module, list[nn.Parameter], Any, float | None], Tensor]


class Outcome(NamedTuple):
    """Each run's best score (infinite if it diverged), the epoch of that score, and its last epoch."""

    score: Tensor
    best_epoch: Tensor
    last_epoch: Tensor


class DivergenceError(RuntimeError):
    """Every run's loss or score stopped being finite."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return (
            f"Training diverged: by epoch {self.outcome.last_epoch.max()}, every run had blown up. "
            "Lower the learning rate, and check that the networks and the augmentation give finite values."
        )


class _Parts(NamedTuple):
    """Whatever carries state from one epoch to the next."""

    objective: nn.Module
    optimizer: Optimizer
    scheduler: LRScheduler | None
    batches: Iterable[Any]

    def state(self) -> dict[str, Any]:
        return {
            "objective": self.objective.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler and self.scheduler.state_dict(),
            "random": {name: generator.get_state() for name, generator in self._generators().items()},
        }

    def restore(self, state: dict[str, Any], runs: int) -> None:
        if not len(state["active"]):
            return  # every run has stopped, so only their best weights are needed
        if len(state["active"]) < runs:
            keep_runs(self.objective, state["active"], self.optimizer)
        self.objective.load_state_dict(state["objective"])
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(state["scheduler"])
        for name, generator in self._generators().items():
            if name in state["random"]:  # the run may have begun on another device
                generator.set_state(state["random"][name])

    def _generators(self) -> dict[str, torch.Generator]:
        return generators(self.batches, self.optimizer.param_groups[0]["params"][0].device)


def backpropagate(objective: nn.Module, parameters: list[nn.Parameter], batch: Any, max_norm: float | None) -> Tensor:
    """Each run's loss on `batch`. Its gradient, clipped to `max_norm`, is left on the `parameters`."""
    for parameter in parameters:
        parameter.grad = None
    losses = objective(batch)
    losses.sum().backward()  # runs share no weights, so each gets the gradient of its own loss
    if max_norm is not None:
        clip_gradients([weight.grad for weight in parameters if weight.grad is not None], len(losses), max_norm)
    return losses.detach()


def train(
    objective: nn.Module,
    batches: Iterable[Any],
    score: Callable[[], Tensor] | None,
    optimizer: Optimizer,
    *,
    max_epochs: int,
    runs: int = 1,
    patience: int | None = None,
    max_grad_norm: float | None = None,
    scheduler: LRScheduler | None = None,
    progress: str | None = None,
    monitor: Callable[[int], None] | None = None,
    checkpoint: Checkpoint | None = None,
    gradients: Gradients = backpropagate,
) -> Outcome:
    """Minimise `objective(batch)`, of shape (runs,), and leave each run at its best weights.

    `batches` is iterated once per epoch, and `scheduler` advanced once per batch. `score()` gives each
    run's validation score after an epoch, lower being better; without it the last weights are kept.
    A run that has not improved for `patience` epochs, or that diverges, leaves the batch: `objective`
    and `score` see only the runs still training. `progress` labels the progress bar; None hides it.

    `monitor(epoch)` is called after each epoch, in evaluation mode and without gradients. `checkpoint` is
    written after that, and if it exists at the start, training goes on from it, random state included.
    `gradients` may replace `backpropagate` by its compiled form.
    """
    outcome = Outcome(
        torch.full((runs,), torch.inf, dtype=torch.float32, device="cpu"),
        *torch.zeros(2, runs, dtype=torch.long, device="cpu"),
    )
    best_state = {name: tensor.clone() for name, tensor in objective.state_dict().items()}
    active = torch.arange(runs, device="cpu")
    parts = _Parts(objective, optimizer, scheduler, batches)
    if checkpoint is not None and (saved := checkpoint.load()) is not None:
        if _shapes(saved["best_state"]) != _shapes(best_state):
            raise checkpoint.refusal("it holds networks of other shapes")
        parts.restore(saved, runs)
        outcome, active = Outcome(*saved["outcome"]), saved["active"]
        best_state = {name: saved["best_state"][name].to(tensor.device) for name, tensor in best_state.items()}
    done = int(outcome.last_epoch.max())
    epochs = range(done + 1, max_epochs + 1) if len(active) else ()
    objective.eval()  # as every epoch leaves it, in case none is left

    with (
        isolated_pyro(),
        tqdm(total=max_epochs, initial=done, desc=progress, unit="epoch", disable=progress is None, leave=False) as bar,
    ):
        for epoch in epochs:
            objective.train()
            losses = _train_epoch(parts, gradients, max_grad_norm)
            objective.eval()
            with torch.no_grad():
                scores = losses if score is None else score().to(losses)
                if monitor is not None:
                    monitor(epoch)

            finite = losses.isfinite() & scores.isfinite()
            improved = finite if score is None else finite & (scores < outcome.score[active])
            outcome.score[active[improved]] = scores[improved]
            outcome.score[active[~finite]] = torch.inf
            outcome.best_epoch[active[improved]] = epoch
            outcome.last_epoch[active] = epoch
            if improved.any():
                for name, tensor in objective.state_dict().items():
                    if runs == 1:
                        best_state[name].copy_(tensor)
                    else:
                        best_state[name][active[improved]] = tensor[improved]

            going_on = finite & (epoch - outcome.best_epoch[active] < (patience or max_epochs))
            if not going_on.all():
                active = active[going_on]
                if len(active):
                    keep_runs(objective, going_on, optimizer)
            if checkpoint is not None and (epoch % checkpoint.every == 0 or epoch == max_epochs or not len(active)):
                checkpoint.save(parts.state() | {"outcome": list(outcome), "active": active, "best_state": best_state})
            if not len(active):
                break
            bar.set_postfix(runs=len(active), best=float(outcome.score.min()), refresh=False)
            bar.update()

    if outcome.score.isinf().all():
        raise DivergenceError(outcome)
    optimizer.zero_grad()
    if runs == 1:
        objective.load_state_dict(best_state)
    else:
        replace_state(objective, lambda name, _: best_state[name])
    return outcome


def _shapes(state: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}


def _train_epoch(parts: _Parts, gradients: Gradients, max_grad_norm: float | None) -> Tensor:
    """One pass over the batches; returns each run's mean loss, on the CPU."""
    objective, optimizer, scheduler, batches = parts
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    history = []
    for batch in batches:
        history.append(gradients(objective, parameters, batch, max_grad_norm))
        optimizer.step()
        if scheduler is not None:
            scheduler.step()
    if not history:
        raise ValueError("An epoch had no batches. Pass something that can be iterated again, not a generator.")
    return torch.stack(history).mean(0).float().cpu()
