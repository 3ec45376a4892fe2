"""Unlike views: a small head on each of several frozen front ends, which counts patches of 2 × 2 cells."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from studies.crowd.fronts import FRONTS

SIDE = 2  # cells per patch
HIDDEN = 64
FLOOR = 0.05  # people per cell; it keeps the square root's slope finite on empty ground
MASKS = 32  # of dropout, shared by a batch's rows: one for each row would cost more than the heads


class Heads(nn.Module):
    """Each reads its own front end's channels, and gives the `steadied` density. They share no weight."""

    loc: Tensor
    scale: Tensor

    def __init__(self, fronts: Sequence[str], dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout, self.channels = dropout, [FRONTS[name].channels for name in fronts]
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(channels, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)) for channels in self.channels
        )
        self.register_buffer("loc", torch.zeros(sum(self.channels)))
        self.register_buffer("scale", torch.ones(sum(self.channels)))

    def adapt(self, patches: Tensor) -> None:
        self.scale, self.loc = torch.std_mean(patches.float(), 0, correction=0)
        self.scale += 1e-3  # a channel may be dead

    def densities(self, patches: Tensor) -> Tensor:
        """People per cell. Shapes: (..., channels) -> (..., M)."""
        x = patches.to(self.loc.device, torch.float32, copy=True).sub_(self.loc).div_(self.scale)
        if self.training:
            x *= F.dropout(x.new_ones(MASKS, x.shape[1]), self.dropout)[torch.arange(len(x)) % MASKS]
        outputs = [head(part) for head, part in zip(self.heads, x.split(self.channels, -1), strict=True)]
        return F.softplus(torch.cat(outputs, -1) - 1.5)  # which starts at 0.2, near a typical cell

    def forward(self, patches: Tensor) -> Tensor:
        """As one run. Shapes: (rows, channels) -> (1, rows, 1, M)."""
        return steadied(self.densities(patches))[None, :, None]

    @torch.no_grad()
    def maps(self, patches: Tensor, grid: Sequence[int]) -> Tensor:
        """One image's views, on the CPU. Shapes: (height, width, channels), in patches -> (*grid, M), in cells."""
        views = self.eval().densities(patches).cpu()
        return views.repeat_interleave(SIDE, 0).repeat_interleave(SIDE, 1)[: grid[0], : grid[1]]


def steadied(density: Tensor) -> Tensor:
    """A count's noise grows like its square root, so on this scale packed patches do not drown sparse ones."""
    return (density + FLOOR).sqrt()


def pooled(cells: Tensor) -> Tensor:
    """Each patch's mean; one at the border may have fewer cells. Shape: (height, width, channels)."""
    return F.avg_pool2d(cells.permute(2, 0, 1)[None], SIDE, ceil_mode=True)[0].permute(1, 2, 0)


def patches_of(fronts: Sequence[str], features: Sequence[Tensor]) -> Tensor:
    """One image as the heads read it, from each front end's features. Shape: (height, width, all channels)."""
    cells = (
        x.float().sqrt() if FRONTS[name].rectified else x.float() for name, x in zip(fronts, features, strict=True)
    )
    return torch.cat([pooled(x) for x in cells], 2).half()
