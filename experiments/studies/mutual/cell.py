"""One run of `mutual.py`: a fresh peer and a starred one, trained in one setting and scored."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from probdicom.mutual import Peers
from probdicom.mutual.peers import one_cycle
from probdicom.training.checkpoint import Checkpoint
from probdicom.training.scope import seeded
from probdicom.training.trainer import train
from studies.mutual.data import blocks, build, load, training_loader
from studies.mutual.settings import terms

PEERS = ("fresh", "starred")


class Protocol(NamedTuple):
    """Everything but the setting and the seed that decides a result."""

    dataset: str
    network: str
    epochs: int
    pretrain_epochs: int
    batch_size: int
    learning_rate: float
    kl_weight: float
    draws: int
    bfloat16: bool
    validate: bool


class Pretraining(nn.Module):
    """The starred peer's deterministic start: the most probable weights under the peers' own tempered prior."""

    def __init__(self, network: nn.Module, decay: float, bfloat16: bool) -> None:
        super().__init__()
        self.network, self.decay, self.autocast = network, decay, bfloat16

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        x, y = batch
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.autocast):
            logits = self.network(x)
        layers = [layer for layer in self.network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        energy = sum(layer.weight[0].numel() * w.square().sum() / 2 for layer in layers for w in layer.parameters())
        return (F.cross_entropy(logits.float(), y.to(x.device)) + self.decay * energy)[None]


def run(setting: str, seed: int, protocol: Protocol, out: Path, device: str, verbose: bool) -> dict[str, Any]:
    """All settings of a seed share the starting weights, the batches and the noise, so their results are paired."""
    checkpoint = out / "checkpoints" / f"{setting}_{seed}.pt"
    data = load(protocol.dataset, protocol.validate, device)
    loader = training_loader(data, protocol.batch_size, augment=protocol.dataset != "digits")
    with seeded(seed, data.x.device):
        fresh, starred = (build(protocol.network, data) for _ in PEERS)
        pretrain(starred, loader, len(data.x), protocol, checkpoint.with_name(f"pretrained_{seed}.pt"), verbose)

    start = time.process_time()
    peers = Peers([fresh, starred], blocks=blocks(protocol.network))
    history = peers.fit(
        loader,
        epochs=protocol.epochs,
        learning_rate=protocol.learning_rate,
        kl_weight=protocol.kl_weight,
        **terms(setting),
        seed=seed,
        bfloat16=protocol.bfloat16,
        checkpoint=checkpoint,
        verbose=verbose,
    )
    batches = data.x_test.split(250)
    prediction = peers.predict(batches, draws=protocol.draws, seed=seed, verbose=verbose)
    probabilities = dict(zip(PEERS, prediction.peers, strict=True)) | {"ensemble": prediction.ensemble}
    with torch.no_grad():
        probabilities["pretrained"] = torch.cat([starred(x).softmax(-1).cpu() for x in batches])
    checkpoint.unlink()
    scored = {peer: scores(values, data.y_test) for peer, values in probabilities.items()}
    return {"scores": scored, "history": history, "seconds": time.process_time() - start}


def pretrain(network: nn.Module, loader: DataLoader, rows: int, protocol: Protocol, path: Path, verbose: bool) -> None:
    """Its checkpoint is also its cache: a later setting of the same seed finds no epoch left to run."""
    objective = Pretraining(network, protocol.kl_weight / rows, protocol.bfloat16)
    optimizer, scheduler = one_cycle(objective, protocol.learning_rate, protocol.pretrain_epochs * len(loader))
    train(
        objective,
        loader,
        None,
        optimizer,
        max_epochs=protocol.pretrain_epochs,
        scheduler=scheduler,
        progress="Pretraining" if verbose else None,
        checkpoint=Checkpoint(path, protocol._asdict()),
    )


def scores(probabilities: Tensor, labels: Tensor, bins: int = 15) -> dict[str, float]:
    """Accuracy and expected calibration error (equal-width bins of confidence) as fractions; NLL in nats."""
    confidence, predicted = probabilities.double().max(-1)
    correct = (predicted == labels).double()
    bin_of = (confidence * bins).ceil().long().clamp(1, bins) - 1
    return {
        "accuracy": float(correct.mean()),
        "nll": float(F.nll_loss(probabilities.clamp_min(1e-12).log(), labels)),
        "ece": float(torch.bincount(bin_of, correct - confidence).abs().sum() / len(labels)),
    }
