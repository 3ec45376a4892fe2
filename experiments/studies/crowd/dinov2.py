"""DINOv2-small (Oquab et al., 2023), with its weights named as in `facebook/dinov2-small`."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

PATCH = 14  # pixels
WIDTH, HEADS = 384, 6
TRAINED_SIDE = 37  # patches


class Embeddings(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.position_embeddings = nn.Parameter(torch.zeros(1, 1 + TRAINED_SIDE**2, WIDTH))
        self.patch_embeddings = nn.ModuleDict({"projection": nn.Conv2d(3, WIDTH, PATCH, stride=PATCH)})

    def forward(self, pixels: Tensor) -> Tensor:
        """Shapes: (rows, 3, 14 · height, 14 · width) -> (rows, 1 + height · width, 384)."""
        patches = self.patch_embeddings["projection"](pixels)
        first, positions = self.position_embeddings.tensor_split([1], 1)
        positions = F.interpolate(positions.mT.unflatten(2, (TRAINED_SIDE, -1)), patches.shape[2:], mode="bicubic")
        summary = (self.cls_token + first).expand(len(pixels), -1, -1)
        return torch.cat([summary, (patches + positions).flatten(2).mT], 1)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, 1e-6), nn.LayerNorm(WIDTH, 1e-6)
        inputs = nn.ModuleDict({name: nn.Linear(WIDTH, WIDTH) for name in ("query", "key", "value")})
        self.attention = nn.ModuleDict(
            {"attention": inputs, "output": nn.ModuleDict({"dense": nn.Linear(WIDTH, WIDTH)})}
        )
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(WIDTH, 4 * WIDTH), "fc2": nn.Linear(4 * WIDTH, WIDTH)})
        self.layer_scale1, self.layer_scale2 = (nn.ParameterDict({"lambda1": torch.ones(WIDTH)}) for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        normed, projections = self.norm1(tokens), self.attention["attention"].children()
        query, key, value = (project(normed).unflatten(2, (HEADS, -1)).transpose(1, 2) for project in projections)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.layer_scale1["lambda1"] * self.attention.get_submodule("output.dense")(attended)
        return tokens + self.layer_scale2["lambda1"] * self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(tokens))))
