"""One cell of Table 4: choose κ on held-out labels, train on all the labels, and count the test images."""

import shutil
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.optim.lr_scheduler import OneCycleLR

from probdicom.training.checkpoint import Checkpoint
from probdicom.training.dicom import DiCoMObjective
from probdicom.training.scope import seeded
from probdicom.training.trainer import train
from studies.crowd.batches import Crops, SceneBatches
from studies.crowd.cache import Example, load
from studies.crowd.counters import Counter, save_counter
from studies.crowd.networks import DensityNetwork, read
from studies.crowd.weights import pretrained

METHODS = {  # settings of the one model: its views, and whether κ_div and κ_csc are searched or zero
    "supervised": (1, False, False),
    "dncl": (4, True, False),
    "co-regression": (4, False, True),
    "dicom-b-4": (4, True, True),
}


class Protocol(NamedTuple):
    """How a network is trained. With `crops`, by one-cycle AdamW; without, by the paper's plain Adam."""

    crops: Crops | None
    epochs: int
    search_share: float  # of the epochs, for each candidate κ
    learning_rate: float
    weight_decay: float
    kappas_div: tuple[float, ...]
    kappas_csc: tuple[float, ...]


class Benchmark(NamedTuple):
    """What all cells share."""

    network: str
    weights: Path
    bfloat16: bool
    protocol: Protocol
    train: list[Path]  # in the cache
    test: list[Path]
    longest_side: int
    device: torch.device
    out: Path
    settings: dict[str, Any]  # identifies the study to its checkpoints


def run(benchmark: Benchmark, method: str, labels: int, seed: int) -> dict[str, Any]:
    """All methods of a seed share their labelled scenes and batches, so their results are paired."""
    start = time.process_time()
    order = np.random.default_rng(seed).permutation(len(benchmark.train))
    scenes = [load(benchmark.train[index]) for index in order]
    labelled, unlabelled = scenes[:labels], scenes[labels:]
    checkpoints = benchmark.out / "checkpoints" / f"{method}_{labels}_{seed}"
    views, diverse, consistent = METHODS[method]
    protocol = benchmark.protocol

    def trained(kappas: tuple[float, float], labelled: Sequence[Example], epochs: int, stage: str) -> DensityNetwork:
        every = max(epochs // 50, 1)  # CSRNet's file is a quarter of a gigabyte, and its epochs can be short
        checkpoint = Checkpoint(checkpoints / f"{stage}.pt", benchmark.settings | {"kappas": kappas}, every=every)
        return fit(benchmark, views, kappas, labelled, unlabelled if consistent else [], epochs, seed, checkpoint)

    candidates = list(product(protocol.kappas_div if diverse else [0.0], protocol.kappas_csc if consistent else [0.0]))
    scores = {}
    if len(candidates) > 1:
        held_out, epochs = max(labels // 5, 1), max(round(protocol.search_share * protocol.epochs), 1)
        for index, kappas in enumerate(candidates):
            network = trained(kappas, labelled[held_out:], epochs, f"candidate_{index}")
            scores[kappas] = float(abs(errors(network, labelled[:held_out])).mean())
    chosen = min(scores, key=scores.__getitem__, default=candidates[0])

    network = trained(chosen, labelled, protocol.epochs, "final")
    save_counter(Counter(network, benchmark.longest_side), counter_path(benchmark.out, method, labels, seed))
    missed = errors(network, [load(path) for path in benchmark.test])
    shutil.rmtree(checkpoints)
    return summarised(missed) | {
        "kappa_div": chosen[0],
        "kappa_csc": chosen[1],
        "grid": [dict(kappa_div=div, kappa_csc=csc, validation_mae=score) for (div, csc), score in scores.items()],
        "seconds": time.process_time() - start,
    }


def fit(
    benchmark: Benchmark,
    views: int,
    kappas: tuple[float, float],
    labelled: Sequence[Example],
    unlabelled: Sequence[Example],
    epochs: int,
    seed: int,
    checkpoint: Checkpoint,
) -> DensityNetwork:
    """DiCoM's objective on the common trainer, for a fixed number of epochs."""
    protocol = benchmark.protocol
    with seeded(seed, benchmark.device):
        network = pretrained(benchmark.network, views, benchmark.weights)
    network.mixed_precision = benchmark.bfloat16
    network.adapt([example.inputs for example in labelled])
    objective = DiCoMObjective(network, *torch.tensor(kappas)[:, None]).to(benchmark.device)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    batches = SceneBatches(labelled, unlabelled, protocol.crops, torch.Generator().manual_seed(seed), benchmark.device)

    weights = [weight for weight in network.parameters() if weight.requires_grad]
    adam = torch.optim.AdamW if protocol.crops else torch.optim.Adam
    optimizer = adam(weights, protocol.learning_rate, weight_decay=protocol.weight_decay, fused=True)
    options: dict[str, Any] = {}
    if protocol.crops:
        options["scheduler"] = OneCycleLR(optimizer, protocol.learning_rate, epochs * len(batches), pct_start=0.15)
        options["max_grad_norm"] = 1.0  # far below a typical norm, so a packed crop counts no more than a sparse one
    progress = f"{checkpoint.path.parent.name} {checkpoint.path.stem}"
    train(objective, batches, None, optimizer, max_epochs=epochs, progress=progress, checkpoint=checkpoint, **options)
    return network


def errors(network: DensityNetwork, examples: Sequence[Example]) -> np.ndarray:
    """Each image's predicted count less its true one."""
    return np.array([float(read(network, example.inputs)[0].sum() - example.density.sum()) for example in examples])


def summarised(missed: np.ndarray) -> dict[str, Any]:
    return {"mae": float(abs(missed).mean()), "rmse": float(np.sqrt(np.mean(missed**2))), "bias": float(missed.mean())}


def counter_path(out: Path, method: str, labels: int, seed: int) -> Path:
    (out / "counters").mkdir(exist_ok=True)
    return out / "counters" / f"{method}_{labels}_{seed}.safetensors"
