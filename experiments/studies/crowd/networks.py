"""CSRNet B (Li, Zhang and Chen, 2018) and a light network for CPUs.

Each has a fixed part, `encoder`, whose result can be cached, and a trained part, `forward`. Both exchange tensors
with the channels last, in which a crop is cheap to copy and a convolution is fastest.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from probdicom.consensus import posterior
from probdicom.consensus.priors import PAPER_SCALE
from studies.crowd.fronts import VGG16, Encoder, ResNet18


class DensityNetwork(nn.Module):
    """A pretrained `front`, dilated convolutions, and a grouped output that reads M views off the last of them."""

    front_end: ClassVar[type[VGG16 | ResNet18]]
    frozen: ClassVar[bool]  # the front

    def __init__(self, n_views: int, *widths: int) -> None:
        super().__init__()
        self.n_views = n_views
        self.mixed_precision = False
        self.decoder = nn.Sequential()
        for shape in pairwise((*widths[:-1], widths[-1] * n_views)):
            self.decoder.extend([nn.Conv2d(*shape, 3, padding=2, dilation=2), nn.ReLU(inplace=True)])
        self.output = nn.Conv2d(widths[-1] * n_views, n_views, 1, groups=n_views)
        self.front = self.front_end().requires_grad_(not self.frozen)

    @property
    def encoder(self) -> Encoder:
        return Encoder(self.front, self.frozen, self.mixed_precision)

    def adapt(self, inputs: Sequence[Tensor]) -> None:
        """Take from the training images, before training, whatever the network needs of them."""

    def features(self, x: Tensor) -> Tensor:
        return x if self.frozen else self.front(x)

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

    front_end, frozen = VGG16, False

    def __init__(self, n_views: int) -> None:
        super().__init__(n_views, 512, 512, 512, 512, 256, 128, 64)
        for layer in (*self.decoder, self.output):
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.normal_(layer.weight, std=0.01)
                nn.init.zeros_(layer.bias)


class FrozenCSRNet(CSRNet):
    """Only the back end is trained, so that a CPU can afford it."""

    frozen = True


class LightNetwork(DensityNetwork):
    """A narrow back end on a frozen ResNet-18."""

    front_end, frozen = ResNet18, True
    loc: Tensor
    scale: Tensor

    def __init__(self, n_views: int) -> None:
        super().__init__(n_views, 256, 64, 32, 32)
        self.register_buffer("loc", torch.zeros(256, 1, 1))
        self.register_buffer("scale", torch.ones(256, 1, 1))
        self.output.bias = nn.Parameter(torch.full((n_views,), -1.5))  # softplus gives 0.2, near a typical cell

    def adapt(self, inputs: Sequence[Tensor]) -> None:
        scale, loc = torch.std_mean(torch.cat([x[::4, ::4].flatten(0, 1) for x in inputs]).float(), 0, correction=0)
        self.loc.copy_(loc[:, None, None])
        self.scale.copy_(scale[:, None, None] + 1e-3)  # a channel may be dead

    def features(self, x: Tensor) -> Tensor:
        return torch.addcmul(-self.loc / self.scale, x, 1 / self.scale)

    def density(self, output: Tensor) -> Tensor:
        return F.softplus(output)


NETWORKS: dict[str, type[CSRNet | LightNetwork]] = {
    "light": LightNetwork,
    "csrnet": CSRNet,
    "csrnet-frozen": FrozenCSRNet,
}


@torch.no_grad()
def read(network: DensityNetwork, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """One image's consensus, (cells,), and its views, (cells, M), on the CPU."""
    views = network(inputs[None].to(network.output.weight.device))[0, 0].cpu()
    return posterior(views, PAPER_SCALE).loc, views
