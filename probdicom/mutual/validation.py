"""What is wrong with a user's networks or batches, said before it becomes an error deep inside PyTorch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from probdicom.mutual.features import Activations
from probdicom.mutual.objective import Terms
from probdicom.views.neural.bayesian import BayesianNetwork
from probdicom.views.neural.diversity import FEATURE_DISTANCES


def check_networks(networks: Iterable[nn.Module]) -> list[nn.Module]:
    if isinstance(networks, nn.Module) and not isinstance(networks, nn.ModuleList):
        raise TypeError(f"networks must be a list of two or more modules, not one {type(networks).__name__}.")
    networks = list(networks)
    if len(networks) < 2:
        raise ValueError(f"Mutual learning needs two or more networks; got {len(networks)}.")
    for network in networks:
        if not isinstance(network, nn.Module):
            raise TypeError(f"Each network must be an instance of torch.nn.Module; got a {type(network).__name__}.")
        if isinstance(network, BayesianNetwork):
            raise TypeError("Pass plain networks, not BayesianNetworks: Peers makes them Bayesian itself.")
        if any(map(nn.parameter.is_lazy, network.parameters())):
            raise ValueError("A network has lazy layers with no weights yet. Call it on one batch first.")
    return networks


def check_blocks(networks: Sequence[nn.Module], blocks: Sequence[str]) -> None:
    if isinstance(blocks, str) or len(blocks) != 2:
        raise ValueError(f"blocks must name two submodules, the shallower first; got {blocks!r}.")
    for position, network in enumerate(networks):
        names = dict(network.named_modules())
        if missing := [name for name in blocks if name not in names]:
            children = ", ".join(repr(name) for name, _ in network.named_children())
            raise ValueError(f"Network {position} has no submodule {missing[0]!r}. Its children are: {children}.")


def count_rows(loader: Any) -> int:
    """The ELBO needs the number of rows, and the learning rate's schedule the number of batches."""
    try:
        batches, rows = len(loader), len(loader.dataset)
    except (TypeError, AttributeError) as error:
        raise TypeError(
            f"loader must be a DataLoader over a data set of known length; got a {type(loader).__name__} "
            "without len(loader) or len(loader.dataset)."
        ) from error
    if not batches:
        raise ValueError(f"The loader yields no batches from its {rows} rows.")
    sampler = getattr(loader, "sampler", None)  # one that picks a subset makes the data that much smaller
    return len(sampler.indices) if isinstance(sampler, torch.utils.data.SubsetRandomSampler) else rows


def check_pair(batch: Any) -> tuple[Tensor, Tensor]:
    if not (isinstance(batch, Sequence) and len(batch) == 2 and all(isinstance(part, Tensor) for part in batch)):
        raise ValueError("Each training batch must be a pair of tensors, (inputs, labels).")
    x, y = batch
    if y.is_floating_point() or y.shape != x.shape[:1]:
        raise ValueError(f"Labels must be integers of shape ({len(x)},); got {y.dtype} of shape {tuple(y.shape)}.")
    if not x.isfinite().all():
        raise ValueError("A training batch has inputs that are NaN or infinite.")
    return x, y


def count_classes(readings: Sequence[Activations], terms: Terms) -> int:
    """Also checks that the peers' outputs can be compared in the ways that `terms` asks for."""
    classes = [reading.logits.shape[1] for reading in readings]
    if len(set(classes)) > 1 or classes[0] < 2:
        raise ValueError(f"The networks must return one logit for each of two or more classes; they return {classes}.")
    widths = [reading.deep.shape[-1] for reading in readings]
    if terms.feature_diversity and FEATURE_DISTANCES[terms.feature_distance].elementwise and len(set(widths)) > 1:
        raise ValueError(
            f"feature_distance={terms.feature_distance!r} needs features of one width, but the peers' are {widths}. "
            "'kl' and 'fused' compare any widths."
        )
    return classes[0]


@dataclass
class CheckedBatches:
    """A loader's batches with their labels checked: on a GPU, one out of range would poison the whole process."""

    loader: Any
    classes: int

    @property
    def generator(self) -> torch.Generator | None:
        return getattr(self.loader, "generator", None)  # a checkpoint keeps its state

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for x, y in map(check_pair, self.loader):
            low, high = map(int, y.aminmax())
            if low < 0 or high >= self.classes:
                raise ValueError(
                    f"The networks return {self.classes} logits, so labels must be 0 to {self.classes - 1}; "
                    f"got {low if low < 0 else high}."
                )
            yield x, y


def inputs_of(batch: Any) -> Tensor:
    x = batch[0] if isinstance(batch, Sequence) and len(batch) else batch
    if not isinstance(x, Tensor):
        raise TypeError(f"Pass a tensor, or a loader of tensors or of (inputs, labels); got {type(x).__name__} inputs.")
    return x
