"""Devices, seeds and Pyro's settings, chosen for one piece of work and restored after it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import pyro
import torch


def resolve_device(name: str | torch.device) -> torch.device:
    """The device called `name`; "auto" is the GPU if there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {name!r}.")
    if kind == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={str(name)!r} was asked for, but PyTorch finds {torch.cuda.device_count()} CUDA GPUs. "
            "Use 'cpu' or 'auto'."
        )
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed PyTorch inside the block, and give the caller's random state back after it.

    Pyro's sample sites and users' modules draw from the global generators, so a private one would not do.
    """
    gpus = [device.index] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield


def isolated_pyro() -> AbstractContextManager:
    """Keep parameters out of Pyro's global store, and let one run turn NaN without raising for all."""
    return pyro.settings.context(
        module_local_params=True,
        validate_distributions_pyro=False,
        validate_distributions_torch=False,
        validate_infer=False,
        validate_poutine=False,
    )
