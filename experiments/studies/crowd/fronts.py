"""Pretrained front ends. Each names its weights as their publisher does, and describes cells of 8 × 8 pixels."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.backends import nnpack
from torch.nn import functional as F

from probdicom.views.neural.resnet import stage
from studies.crowd import dinov2

STRIDE = 8  # pixels per cell of a density map
IMAGENET_MEAN, IMAGENET_SCALE = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class FastConv(nn.Conv2d):
    """A 3 × 3 convolution that keeps the size. On a CPU and without gradients it takes NNPACK's, twice as fast."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not x.is_cpu or torch.is_autocast_enabled("cpu") or not nnpack.is_available():
            return super().forward(x)
        return torch._nnpack_spatial_convolution(x.contiguous(), self.weight.contiguous(), self.bias, 1)


class Front(nn.Sequential):
    """Shapes: (rows, 3, 8 · height, 8 · width), as ImageNet's networks expect -> (rows, channels, height, width)."""

    weights: ClassVar[str]  # on Hugging Face
    channels: ClassVar[int]
    rectified: ClassVar[bool] = True  # it ends in a ReLU

    def __init__(self, **layers: nn.Module) -> None:
        super().__init__(OrderedDict(layers))


class VGG16(Front):
    """The first ten convolutions."""

    weights, channels = "timm/vgg16.tv_in1k", 512

    def __init__(self) -> None:
        layers = nn.Sequential()
        for index, shape in enumerate(pairwise((3, 64, 64, 128, 128, 256, 256, 256, 512, 512, 512))):
            if index in (2, 4, 7):
                layers.append(nn.MaxPool2d(2))
            layers.extend([FastConv(*shape), nn.ReLU(inplace=True)])
        super().__init__(features=layers)


class ResNet18(Front):
    """Up to `layer2`. It reads the image at its own size and at twice that, for the smallest heads."""

    weights, channels = "timm/resnet18.a1_in1k", 256

    def __init__(self) -> None:
        super().__init__(
            conv1=nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False),
            bn1=nn.BatchNorm2d(64),
            relu=nn.ReLU(inplace=True),
            pool=nn.MaxPool2d(3, stride=2, padding=1),
            layer1=stage(64, 64, blocks=2, stride=1),
            layer2=stage(64, 128, blocks=2, stride=2),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        doubled = F.interpolate(pixels, scale_factor=2, mode="bicubic")
        return torch.cat([super().forward(pixels), F.avg_pool2d(super().forward(doubled), 2)], 1)


class DINOv2(Front):
    """Blocks 5, 7 and 9 of twelve, with a patch for each cell. It reads tiles: attention costs their area squared."""

    weights, channels = "facebook/dinov2-small", 3 * dinov2.WIDTH
    rectified = False
    tile = 28  # cells, at most

    def __init__(self) -> None:
        blocks = nn.Sequential(*(dinov2.Block() for _ in range(9)))
        super().__init__(embeddings=dinov2.Embeddings(), encoder=nn.ModuleDict({"layer": blocks}))

    def forward(self, pixels: Tensor) -> Tensor:
        grid = [length // STRIDE for length in pixels.shape[2:]]
        pixels = F.interpolate(pixels, [dinov2.PATCH * cells for cells in grid], mode="bicubic")
        heights, widths = (
            [dinov2.PATCH * len(part) for part in torch.arange(cells).tensor_split(math.ceil(cells / self.tile))]
            for cells in grid
        )
        bands = [[self._read(tile) for tile in band.split(widths, 3)] for band in pixels.split(heights, 2)]
        return torch.cat([torch.cat(band, 3) for band in bands], 2)

    def _read(self, tile: Tensor) -> Tensor:
        tokens, kept = self.get_submodule("embeddings")(tile), []
        for depth, block in enumerate(self.get_submodule("encoder.layer").children(), start=1):
            tokens = block(tokens)
            if depth in (5, 7, 9):
                kept.append(F.layer_norm(tokens[:, 1:], [dinov2.WIDTH]))
        return torch.cat(kept, 2).mT.unflatten(2, (tile.shape[2] // dinov2.PATCH, -1))


FRONTS: dict[str, type[DINOv2 | ResNet18 | VGG16]] = {"dinov2": DINOv2, "resnet18": ResNet18, "vgg16": VGG16}


class Encoder(NamedTuple):
    """The fixed part of a counter, whose result can be cached: the front's features if it is frozen, or the pixels."""

    front: Front
    frozen: bool = True
    mixed_precision: bool = False

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        """Shapes: (1, 3, height, width), from `normalised` -> (height, width, channels), in cells or in pixels."""
        if self.frozen:
            with torch.autocast(pixels.device.type, torch.bfloat16, enabled=self.mixed_precision):
                pixels = self.front.eval()(pixels)
        return pixels[0].permute(1, 2, 0)


def grid_of(size: Sequence[int], zoom: float = 1.0) -> tuple[int, int]:
    """The cells of the density map of an image of `size`, as (height, width)."""
    return max(round(size[0] * zoom / STRIDE), 1), max(round(size[1] * zoom / STRIDE), 1)


def normalised(image: Tensor, grid: tuple[int, int]) -> Tensor:
    """An image as ImageNet's networks expect it, stretched to whole cells so that no border is lost.

    Shapes: uint8 (3, any, any) -> (1, 3, 8 · grid height, 8 · grid width).
    """
    pixels = F.interpolate(image[None] / 255, [STRIDE * cells for cells in grid], mode="bicubic", antialias=True)
    mean, scale = (pixels.new_tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_SCALE))
    return ((pixels - mean) / scale).contiguous(memory_format=torch.channels_last)
