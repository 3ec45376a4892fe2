"""The tensors, the augmentation and the networks of `mutual.py`."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from probdicom.datasets import load_images
from probdicom.views.neural.resnet import cifar_resnet

NETWORKS = ("mlp", "resnet20", "resnet32")


class Data(NamedTuple):
    """Standardised images, (rows, channels, height, width), and their labels."""

    x: Tensor
    y: Tensor
    x_test: Tensor
    y_test: Tensor


@cache
def load(dataset: str, validate: bool, device: str) -> Data:
    """With `validate`, a fifth of the training rows takes the test rows' place."""
    x, y, x_test, y_test = load_images(dataset)
    if validate:
        held, kept = np.split(np.random.default_rng(0).permutation(len(x)), [len(x) // 5])
        x, y, x_test, y_test = x[kept], y[kept], x[held], y[held]
    train, test = (torch.from_numpy(images).to(device).permute(0, 3, 1, 2).float() for images in (x, x_test))
    std, mean = torch.std_mean(train, (0, 2, 3), keepdim=True)
    return Data(train.sub_(mean).div_(std), torch.from_numpy(y), test.sub_(mean).div_(std), torch.from_numpy(y_test))


def training_loader(data: Data, batch_size: int, augment: bool) -> DataLoader:
    """The loader shuffles row numbers, and each batch is cut and augmented in one go, on the data's device."""

    def collate(rows: Sequence[int]) -> tuple[Tensor, Tensor]:
        return crop_and_flip(data.x[rows]) if augment else data.x[rows], data.y[rows]

    rows: Any = range(len(data.x))  # anything with a length and an index is a data set
    return DataLoader(rows, batch_size, shuffle=True, drop_last=True, collate_fn=collate)


def crop_and_flip(images: Tensor, padding: int = 4) -> Tensor:
    """Shift each image by up to `padding` pixels each way, and mirror half of them. The result is channels-last."""
    count, _, height, width = images.shape
    top, left = torch.randint(2 * padding + 1, (2, count, 1))  # on the CPU, so every device sees the same crops
    rows, columns = top + torch.arange(height), left + torch.arange(width)
    columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    padded = F.pad(images, [padding] * 4).permute(0, 2, 3, 1)
    return padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


def build(network: str, data: Data) -> nn.Module:
    """Weights are drawn on the CPU, so that every device starts alike."""
    classes = int(data.y.max()) + 1
    if network == "mlp":
        layers = nn.Linear(math.prod(data.x.shape[1:]), 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
        return nn.Sequential(nn.Flatten(), *layers, nn.Linear(64, classes)).to(data.x.device)
    resnet = cifar_resnet(int(network.removeprefix("resnet")), classes, data.x.shape[1])
    return resnet.to(data.x.device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def blocks(network: str) -> tuple[str, str] | None:
    """A ResNet's last two stages. The default, for the MLP, is its two hidden layers."""
    return None if network == "mlp" else ("layer2", "layer3")
