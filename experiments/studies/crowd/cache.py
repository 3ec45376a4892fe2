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
from studies.crowd.fronts import Encoder, grid_of, normalised

RECIPE = 1  # raise it when a front or `density_map` changes


class Example(NamedTuple):
    inputs: Tensor  # (height, width, channels), as encoded
    density: Tensor  # (grid height, grid width)


def prepare(scenes: Sequence[Scene], encoder: Encoder, device: torch.device, zoom: float = 1.0) -> list[Path]:
    """Each scene's file. Its name is a hash of all that decides its content.

    At a `zoom` below 1 a scene looks like a denser crowd, further away. It is then read in a mirror, to differ more.
    """
    folder = _roots()[-1] / "crowd"
    folder.mkdir(parents=True, exist_ok=True)
    front = b"".join(tensor.cpu().numpy().tobytes() for tensor in encoder.front.state_dict().values())
    kind = "LightNetwork" if encoder.frozen else "CSRNet"  # as first released: checkpoints hold these files' names
    settings = repr((RECIPE, kind, encoder.mixed_precision)).encode()
    recipe = digest(front, settings, b"" if zoom == 1 else repr(zoom).encode()).encode()
    encoder.front.to(device)
    files = []
    for scene in tqdm(scenes, f"Preparing {type(encoder.front).__name__}", unit="image", leave=False):
        files.append(path := folder / f"{digest(recipe, scene.path.read_bytes(), scene.heads.tobytes())}.safetensors")
        if not path.exists():
            grid = grid_of(scene.size, zoom)
            pixels = normalised(read_image(scene.path).to(device), grid)
            inputs = encoder(pixels) if zoom == 1 else encoder(pixels.flip(3)).flip(1)
            density = torch.from_numpy(density_map(scene.heads, scene.size, grid)).float()
            with atomic(path) as partial:
                save_file(Example(inputs.half().cpu().contiguous(), density)._asdict(), partial)
    return files


def load(path: Path) -> Example:
    try:
        return Example(**load_file(path))
    except SafetensorError as error:
        raise ValueError(f"The cached file {path} is damaged ({error}). Delete it, and run again.") from error


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]
