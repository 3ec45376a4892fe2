"""Trained counters, and their files. A file holds the front ends too, so loading it downloads nothing."""

from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from probdicom.files import atomic
from studies.crowd.extra import SafetensorError, load_file, safe_open, save_file
from studies.crowd.fronts import FRONTS, Encoder, Front, grid_of, normalised
from studies.crowd.heads import Heads, patches_of
from studies.crowd.joining import Joining
from studies.crowd.networks import NETWORKS, DensityNetwork, read

ONE_NETWORK, UNLIKE_VIEWS = "probdicom crowd counter 1", "probdicom crowd counter 2"


class Counter(NamedTuple):
    """A trained network, and the longest side in pixels of the images that it was trained on."""

    network: DensityNetwork
    longest_side: int

    def density_maps(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The consensus, (height, width), and the views, (height, width, M), in people per cell."""
        grid = _grid(image, self.longest_side)
        consensus, views = read(self.network, self.network.encoder(normalised(image, grid)))
        return consensus.unflatten(0, grid), views.unflatten(0, grid)


class UnlikeCounter(NamedTuple):
    """Like `Counter`, with a view for each front end. Its `joining` gives a count's interval."""

    fronts: dict[str, Front]
    heads: Heads
    joining: Joining
    longest_side: int

    def density_maps(self, image: Tensor) -> tuple[Tensor, Tensor]:
        grid = _grid(image, self.longest_side)
        features = [Encoder(front)(normalised(image, grid)).half() for front in self.fronts.values()]  # as cached
        views = self.heads.maps(patches_of(list(self.fronts), features), grid)
        return self.joining.consensus(views), views


def _grid(image: Tensor, longest_side: int) -> tuple[int, int]:
    """A photograph larger than any in training is shrunk, which keeps its heads near the sizes that are known."""
    return grid_of(image.shape[1:], min(longest_side / max(image.shape[1:]), 1.0))


def save_counter(counter: Counter | UnlikeCounter, path: Path) -> None:
    if isinstance(counter, Counter):
        (name,) = (name for name, kind in NETWORKS.items() if type(counter.network) is kind)
        state = counter.network.state_dict()
        metadata = dict(format=ONE_NETWORK, network=name, views=str(counter.network.n_views))
    else:
        state = nn.ModuleDict(counter.fronts | {"heads": counter.heads}).state_dict() | counter.joining._asdict()
        metadata = dict(format=UNLIKE_VIEWS, fronts=" ".join(counter.fronts))
    metadata["longest_side"] = str(counter.longest_side)
    with atomic(path) as partial:
        save_file({key: tensor.contiguous() for key, tensor in state.items()}, partial, metadata)


def load_counter(path: Path) -> Counter | UnlikeCounter:
    """On the CPU."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if metadata.get("format") not in (ONE_NETWORK, UNLIKE_VIEWS):
            raise ValueError(f"its format is {metadata.get('format')!r}, not {ONE_NETWORK!r} or {UNLIKE_VIEWS!r}")
        state, longest_side = load_file(path), int(metadata["longest_side"])
        if metadata["format"] == ONE_NETWORK:
            network = NETWORKS[metadata["network"]](int(metadata["views"]))
            network.load_state_dict(state)
            return Counter(network.eval(), longest_side)
        fronts: dict[str, Front] = {name: FRONTS[name]() for name in metadata["fronts"].split()}
        heads, joining = Heads(list(fronts)), Joining(*map(state.pop, Joining._fields))
        nn.ModuleDict(fronts | {"heads": heads}).load_state_dict(state)
        return UnlikeCounter(fronts, heads, joining, longest_side)
    except (OSError, SafetensorError, RuntimeError, KeyError, ValueError) as error:
        raise ValueError(f"Cannot read the counter {path}: {error}") from error
