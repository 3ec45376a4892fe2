"""Weights on disk: a pretrained front end, and a trained counter."""

import pickle
from pathlib import Path
from typing import NamedTuple

import pooch
import torch
from torch import Tensor

from probdicom.files import atomic
from studies.crowd.extra import SafetensorError, hf_hub_download, load_file, safe_open, save_file
from studies.crowd.networks import NETWORKS, DensityNetwork, grid_of, normalised, read

FORMAT = "probdicom crowd counter 1"
SHA256 = {
    "timm/resnet18.a1_in1k": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    "timm/vgg16.tv_in1k": "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
}


class Counter(NamedTuple):
    """A trained network, and the longest side in pixels of the images that it was trained on."""

    network: DensityNetwork
    longest_side: int

    def density_maps(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The consensus, (height, width), and the views, (height, width, M), in people per cell.

        A photograph larger than any in training is shrunk, which keeps its heads near the sizes that the network knows.
        """
        grid = grid_of(image.shape[1:], min(self.longest_side / max(image.shape[1:]), 1.0))
        consensus, views = read(self.network, self.network.encode(normalised(image, grid)))
        return consensus.unflatten(0, grid), views.unflatten(0, grid)


def find_pretrained(source: str) -> Path:
    """The file of that name, or the download of that repository on Hugging Face."""
    if source.endswith((".safetensors", ".pth", ".pt")):
        return Path(source)
    try:
        path = Path(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # its kinds change with the library's HTTP client
        raise ValueError(
            f"Cannot get the pretrained weights {source} from Hugging Face: {error}\n"
            "Pass a .safetensors, .pth or .pt file of them as --weights."
        ) from error
    if source in SHA256 and (found := pooch.file_hash(path)) != SHA256[source]:
        raise ValueError(
            f"The SHA-256 of {source} is {found}, expected {SHA256[source]}. If you trust it, pass --weights {path}"
        )
    return path


def pretrained(name: str, n_views: int, path: Path) -> DensityNetwork:
    """A new network whose front end has every one of its weights from `path`."""
    network = NETWORKS[name](n_views)
    try:
        state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        # Only what the front holds; batch norm supplies its own counters, which older files lack.
        network.front.load_state_dict({key: state[key] for key in network.front.state_dict() if key in state})
    except (OSError, SafetensorError, pickle.UnpicklingError, EOFError, RuntimeError, LookupError, TypeError) as error:
        raise ValueError(f"Cannot read weights like those of {network.weights} from {path}: {error}") from error
    return network


def save_counter(counter: Counter, path: Path) -> None:
    network = counter.network
    (name,) = (name for name, kind in NETWORKS.items() if type(network) is kind)
    metadata = dict(format=FORMAT, network=name, views=str(network.n_views), longest_side=str(counter.longest_side))
    with atomic(path) as partial:
        save_file({key: tensor.contiguous() for key, tensor in network.state_dict().items()}, partial, metadata)


def load_counter(path: Path) -> Counter:
    """On the CPU. The file holds the front end too, so nothing is downloaded."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise ValueError(f"its format is {metadata.get('format')!r}, not {FORMAT!r}")
        network = NETWORKS[metadata["network"]](int(metadata["views"]))
        network.load_state_dict(load_file(path))
        return Counter(network.eval(), int(metadata["longest_side"]))
    except (OSError, SafetensorError, RuntimeError, KeyError, ValueError) as error:
        raise ValueError(f"Cannot read the counter {path}: {error}") from error
