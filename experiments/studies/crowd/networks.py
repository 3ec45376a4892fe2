"""CSRNet B (Li, Zhang and Chen, 2018) and a light network for CPUs.

Each has a fixed part, `encode`, whose result can be cached, and a trained part, `forward`. Both exchange tensors
with the channels last, in which a crop is cheap to copy and a convolution is fastest.
"""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from probdicom.consensus import posterior
from probdicom.consensus.priors import PAPER_SCALE
from probdicom.views.neural.resnet import stage

STRIDE = 8  # pixels per cell of a density map
IMAGENET_MEAN, IMAGENET_SCALE = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class DensityNetwork(nn.Module):
    """A pretrained `front`, dilated convolutions, and a grouped output that reads M views off the last of them."""

    weights: ClassVar[str]  # the front's, on Hugging Face
    front: nn.Module

    def __init__(self, n_views: int, *widths: int) -> None:
        super().__init__()
        self.n_views = n_views
        self.mixed_precision = False
        self.decoder = nn.Sequential()
        for shape in pairwise((*widths[:-1], widths[-1] * n_views)):
            self.decoder.extend([nn.Conv2d(*shape, 3, padding=2, dilation=2), nn.ReLU(inplace=True)])
        self.output = nn.Conv2d(widths[-1] * n_views, n_views, 1, groups=n_views)

    def encode(self, pixels: Tensor) -> Tensor:
        """Shapes: (1, 3, height, width), from `normalised` -> the input of one row."""
        return pixels[0].permute(1, 2, 0)

    def adapt(self, inputs: Sequence[Tensor]) -> None:
        """Take from the training images, before training, whatever the network needs of them."""

    def features(self, x: Tensor) -> Tensor:
        return self.front(x)

    def density(self, output: Tensor) -> Tensor:
        return output

    def forward(self, x: Tensor) -> Tensor:
        """People per cell, as one run. Shapes: (rows, height, width, channels) -> (1, rows, cells, M)."""
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.mixed_precision):
            hidden = self.decoder(self.features(x.float().permute(0, 3, 1, 2)))
        # In float32: a count sums thousands of cells, and the views differ in their last digits.
        return self.density(self.output(hidden.float())).flatten(2).mT[None]


class CSRNet(DensityNetwork):
    """VGG16's first ten convolutions, named as in torchvision and timm, are trained with the rest."""

    weights = "timm/vgg16.tv_in1k"

    def __init__(self, n_views: int) -> None:
        super().__init__(n_views, 512, 512, 512, 512, 256, 128, 64)
        layers = nn.Sequential()
        for index, shape in enumerate(pairwise((3, 64, 64, 128, 128, 256, 256, 256, 512, 512, 512))):
            if index in (2, 4, 7):
                layers.append(nn.MaxPool2d(2))
            layers.extend([nn.Conv2d(*shape, 3, padding=1), nn.ReLU(inplace=True)])
        self.front = nn.Sequential(OrderedDict(features=layers))
        for layer in (*self.decoder, self.output):
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.normal_(layer.weight, std=0.01)
                nn.init.zeros_(layer.bias)


class LightNetwork(DensityNetwork):
    """A frozen ResNet-18 up to `layer2` reads the image at its own size and at twice that, for the smallest heads."""

    weights = "timm/resnet18.a1_in1k"
    loc: Tensor
    scale: Tensor

    def __init__(self, n_views: int) -> None:
        super().__init__(n_views, 256, 64, 32, 32)
        self.front = nn.Sequential(
            OrderedDict(
                conv1=nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False),
                bn1=nn.BatchNorm2d(64),
                relu=nn.ReLU(inplace=True),
                pool=nn.MaxPool2d(3, stride=2, padding=1),
                layer1=stage(64, 64, blocks=2, stride=1),
                layer2=stage(64, 128, blocks=2, stride=2),
            )
        ).requires_grad_(False)
        self.register_buffer("loc", torch.zeros(256, 1, 1))
        self.register_buffer("scale", torch.ones(256, 1, 1))
        self.output.bias = nn.Parameter(torch.full((n_views,), -1.5))  # softplus gives 0.2, near a typical cell

    def encode(self, pixels: Tensor) -> Tensor:
        self.front.eval()
        doubled = F.interpolate(pixels, scale_factor=2, mode="bicubic")
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=self.mixed_precision):
            return super().encode(torch.cat([self.front(pixels), F.avg_pool2d(self.front(doubled), 2)], 1))

    def adapt(self, inputs: Sequence[Tensor]) -> None:
        scale, loc = torch.std_mean(torch.cat([x[::4, ::4].flatten(0, 1) for x in inputs]).float(), 0, correction=0)
        self.loc.copy_(loc[:, None, None])
        self.scale.copy_(scale[:, None, None] + 1e-3)  # a channel may be dead

    def features(self, x: Tensor) -> Tensor:
        return torch.addcmul(-self.loc / self.scale, x, 1 / self.scale)

    def density(self, output: Tensor) -> Tensor:
        return F.softplus(output)


NETWORKS: dict[str, type[CSRNet | LightNetwork]] = {"light": LightNetwork, "csrnet": CSRNet}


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


@torch.no_grad()
def read(network: DensityNetwork, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """One image's consensus, (cells,), and its views, (cells, M), on the CPU."""
    views = network(inputs[None].to(network.output.weight.device))[0, 0].cpu()
    return posterior(views, PAPER_SCALE).loc, views
