"""Scenes as the networks take them, computed once and kept on disk."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from probdicom.datasets._fetch import _roots
from probdicom.files import atomic
from studies.crowd.data import Scene, read_image
from studies.crowd.density import density_map
from studies.crowd.extra import SafetensorError, load_file, save_file
from studies.crowd.networks import DensityNetwork, grid_of, normalised

RECIPE = 1  # raise it when `encode` or `density_map` changes


class Example(NamedTuple):
    inputs: Tensor  # (height, width, channels), as encoded
    density: Tensor  # (grid height, grid width)


def prepare(scenes: Sequence[Scene], network: DensityNetwork, device: torch.device) -> list[Path]:
    """Each scene's file. Its name is a hash of all that decides its content."""
    folder = _roots()[-1] / "crowd"
    folder.mkdir(parents=True, exist_ok=True)
    front = b"".join(tensor.cpu().numpy().tobytes() for tensor in network.front.state_dict().values())
    encoder = digest(front, repr((RECIPE, type(network).__name__, network.mixed_precision)).encode()).encode()
    network.to(device)
    files = []
    for scene in tqdm(scenes, "Preparing", unit="image", leave=False):
        files.append(path := folder / f"{digest(encoder, scene.path.read_bytes(), scene.heads.tobytes())}.safetensors")
        if not path.exists():
            grid = grid_of(scene.size)
            inputs = network.encode(normalised(read_image(scene.path).to(device), grid)).half().cpu().contiguous()
            density = torch.from_numpy(density_map(scene.heads, scene.size, grid)).float()
            with atomic(path) as partial:
                save_file(Example(inputs, density)._asdict(), partial)
    return files


def load(path: Path) -> Example:
    try:
        return Example(**load_file(path))
    except SafetensorError as error:
        raise ValueError(f"The cached file {path} is damaged ({error}). Delete it, and run again.") from error


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]
