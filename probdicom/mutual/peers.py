"""The public face of mutual learning: wrap networks, fit them on a loader, predict."""

import math
import os
import warnings
from collections.abc import Iterable, Sequence, Sized
from dataclasses import asdict
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import OneCycleLR
from torch.utils.data import DataLoader, Dataset
from tqdm.auto import tqdm

from probdicom.mutual import validation
from probdicom.mutual.monitor import measure
from probdicom.mutual.objective import MutualObjective, Terms
from probdicom.training.checkpoint import Checkpoint
from probdicom.training.scope import isolated_pyro, seeded
from probdicom.training.trainer import train
from probdicom.views.neural.bayesian import BayesianNetwork
from probdicom.views.neural.draws import over_draws


class Prediction(NamedTuple):
    """Class probabilities, or in regression the targets, averaged over draws of the weights, on the CPU."""

    peers: Tensor  # (peers, rows, classes or targets)
    ensemble: Tensor  # (rows, classes or targets), the mean over peers


class Peers(nn.Module):
    """Bayesian copies of two or more networks, which learn from the labels and from each other.

    Each network maps a batch to logits, and is left untouched. Its copy's means start at its present
    weights, so a trained network makes the paper's starred peer. `prior_scale` and `initial_scale` are
    `BayesianNetwork`'s. `blocks` names two submodules whose outputs are the features to diversify, the
    shallower first; by default the features are the inputs of the last two linear or convolutional layers.
    Features lie on the last axis if the submodule has linear layers and no convolution, and else on the second.

    With a `noise_scale`, the standard deviation of a label around a network's output, they are regressors: each
    returns (rows, targets), and they are the views of the consensus model. The priors suit targets of order one.

    It is an ordinary module: move it with `.to(device)`, and batches follow; save its `state_dict()`.
    """

    def __init__(
        self,
        networks: Iterable[nn.Module],
        *,
        blocks: Sequence[str] | None = None,
        prior_scale: float = 1.0,
        initial_scale: float = 0.03,
        noise_scale: float | None = None,
    ) -> None:
        super().__init__()
        networks = validation.check_networks(networks)
        if blocks is not None:
            validation.check_blocks(networks, blocks)
        if noise_scale is not None and not 0 < noise_scale < math.inf:
            raise ValueError(f"noise_scale must be finite and positive; got {noise_scale}.")
        self._noise_scale = noise_scale
        self._blocks = None if blocks is None else tuple(blocks)
        self._scales = {"prior_scale": prior_scale, "initial_scale": initial_scale}
        copies = nn.ModuleList(
            BayesianNetwork(network, name=f"peer{position}", **self._scales)
            for position, network in enumerate(networks)
        )
        self.networks = cast(Sequence[BayesianNetwork], copies)

    def forward(self, x: Tensor) -> Tensor:
        """Each peer's outputs on one draw of its weights. Shape: (peers, rows, classes or targets)."""
        return torch.stack([network(x) for network in self.networks])

    @torch.inference_mode(False)  # which also lifts a caller's no_grad
    def fit(
        self,
        loader: DataLoader,
        *,
        epochs: int,
        unlabelled: Tensor | Dataset | None = None,
        learning_rate: float = 0.01,
        kl_weight: float = 0.1,
        distillation: float = 1.0,
        temperature: float = 3.0,
        parameter_diversity: float = 1.0,
        feature_diversity: float = 2.0,
        parameter_distance: str = "ot",
        feature_distance: str = "fused",
        seed: int = 0,
        bfloat16: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        verbose: bool = True,
    ) -> list[dict[str, float]]:
        """Train on batches of (inputs, labels), by Adam with one cycle up to `learning_rate`.

        Each batch is joined by as many rows of `unlabelled`, on which the peers only teach each other and differ.

        `kl_weight` tempers KL(guide ‖ prior): 1 is exact Bayes. `distillation` weighs the peers' teaching at
        `temperature`, `parameter_diversity` (α) the `parameter_distance` ("ot" or "kl"), and `feature_diversity`
        (β) the `feature_distance` ("fused", "kl", "l1" or "l2"); a weight of 0 drops its term. `bfloat16` runs the
        networks under autocast. The file `checkpoint` is written after each epoch, and the same call goes on from
        it. It knows the settings but not the data, so give each fit a file of its own.

        Returns the distances between the peers, one record for the start and one for each epoch.
        """
        terms = Terms(
            kl_weight,
            distillation,
            temperature,
            parameter_diversity,
            feature_diversity,
            parameter_distance,
            feature_distance,
        )
        if not isinstance(epochs, Integral) or epochs < 1:
            raise ValueError(f"epochs must be an integer of at least 1; got {epochs!r}.")
        if not 0 < learning_rate < math.inf:
            raise ValueError(f"learning_rate must be finite and positive; got {learning_rate}.")
        rows = validation.count_rows(loader)
        objective = MutualObjective(self.networks, terms, rows, self._blocks, bfloat16, self._noise_scale).eval()
        optimizer, scheduler = one_cycle(objective, float(learning_rate), int(epochs) * len(loader))
        history: list[dict[str, float]] = []
        measured: list[int] = []  # the epochs of this call; `history` also gets those of a checkpoint
        settings = asdict(terms) | self._scales | {"blocks": self._blocks, "rows": rows, "batches": len(loader)}
        settings |= {
            "epochs": epochs,
            "learning_rate": learning_rate,
            "seed": seed,
            "bfloat16": bfloat16,
            "noise_scale": self._noise_scale,
        }
        regression = self._noise_scale is not None

        with seeded(int(seed), self._device), isolated_pyro():
            probe, y = validation.check_pair(next(iter(loader)), regression)
            if unlabelled is not None:
                validation.check_unlabelled(unlabelled, probe)
                settings["unlabelled"] = len(cast(Sized, unlabelled))
            with torch.no_grad():
                outputs = validation.count_outputs(objective.readings(probe), terms, y if regression else None)

            def monitor(epoch: int) -> None:
                measured.append(epoch)
                history.append({"epoch": epoch} | measure(objective, probe))

            monitor(0)
            objective.widen_feature_unit(history[0][f"feature_{feature_distance}"])
            train(
                objective,
                validation.CheckedBatches(loader, None if regression else outputs, unlabelled),
                None,
                optimizer,
                max_epochs=epochs,
                scheduler=scheduler,
                progress="Mutual learning" if verbose else None,
                monitor=monitor,
                checkpoint=None if checkpoint is None else Checkpoint(Path(checkpoint), settings, history),
            )
        if measured == [0]:
            warnings.warn(f"{checkpoint} holds a finished fit: it was loaded, and nothing was trained.", stacklevel=2)
        self.eval()
        return history

    def predict(
        self, inputs: Tensor | Iterable[Any], *, draws: int = 10, seed: int = 0, verbose: bool = True
    ) -> Prediction:
        """Predictions for one batch, or for a loader's batches in its order; labels in them are ignored.

        Every batch meets the same `draws` sets of weights, so a row's result does not depend on the batching.
        """
        if draws < 1:
            raise ValueError(f"draws must be at least 1; got {draws}.")
        batches = [inputs] if isinstance(inputs, Tensor) else inputs
        was_training, parts = self.training, []
        self.eval()
        try:
            with seeded(int(seed), self._device), isolated_pyro():  # a loader draws from the generator too
                for batch in tqdm(batches, "Predicting", unit="batch", disable=not verbose, leave=False, delay=2):
                    draw = partial(self._predicted, validation.inputs_of(batch).to(self._device))
                    with seeded(int(seed), self._device):
                        parts.append(over_draws(draw, draws)[0].cpu())
        finally:
            self.train(was_training)
        if not parts:
            raise ValueError("There are no batches to predict.")
        peers = torch.cat(parts, dim=1)
        return Prediction(peers, peers.mean(0))

    def _predicted(self, x: Tensor) -> Tensor:
        return self(x).softmax(-1) if self._noise_scale is None else self(x)

    @property
    def _device(self) -> torch.device:
        return next(self.parameters()).device


def one_cycle(module: nn.Module, learning_rate: float, steps: int) -> tuple[torch.optim.Adam, OneCycleLR]:
    optimizer = torch.optim.Adam([weight for weight in module.parameters() if weight.requires_grad], fused=True)
    return optimizer, OneCycleLR(optimizer, learning_rate, total_steps=steps)
