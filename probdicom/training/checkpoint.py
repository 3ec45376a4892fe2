"""Training state on disk, so that an interrupted run goes on as if it had never stopped."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from probdicom.files import atomic

_FORMAT = "probdicom checkpoint 1"


@dataclass
class Checkpoint:
    """One file, replaced atomically, and read without running anything in it.

    `settings` holds plain values that identify the run: a file written under others is refused.
    `records` is the caller's own log of plain values. It is saved too, and refilled in place on loading.
    The trainer writes it after `every` so many epochs, and at the end.
    """

    path: Path
    settings: Mapping[str, Any] = field(default_factory=dict)
    records: list[Any] = field(default_factory=list)
    every: int = 1

    def __post_init__(self) -> None:
        # A NumPy scalar, as from a loop over np.linspace, would be written but refused on reading.
        self.settings = {name: v.item() if isinstance(v, np.generic) else v for name, v in self.settings.items()}

    def save(self, state: Mapping[str, Any]) -> None:
        content = {"format": _FORMAT, "settings": dict(self.settings), "records": self.records, "state": dict(state)}
        with atomic(self.path) as partial, partial.open("wb") as file:
            torch.save(content, file)

    def load(self) -> dict[str, Any] | None:
        """The saved state, on the CPU. With no file yet, None, and the folder is made ready for one."""
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            return None
        with self.path.open("rb") as file:
            try:
                content = torch.load(file, map_location="cpu", weights_only=True)
            except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
                raise self.refusal("it is damaged, or is not a checkpoint") from error
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise self.refusal("it is not a probdicom checkpoint")
        saved = content["settings"]
        if changed := [name for name in {**saved, **self.settings} if saved.get(name) != self.settings.get(name)]:
            changes = (f"{name}={saved.get(name)!r} (now {self.settings.get(name)!r})" for name in changed)
            raise self.refusal(f"it was written with {', '.join(changes)}")
        self.records[:] = content["records"]
        return content["state"]

    def refusal(self, reason: str) -> ValueError:
        return ValueError(f"Cannot resume from {self.path}: {reason}. Choose another path, or delete it to start anew.")


def generators(batches: object, device: torch.device) -> dict[str, torch.Generator]:
    """What an epoch draws from: PyTorch's generators for the CPU and for `device`, and a DataLoader's own."""
    found = {"cpu": torch.default_generator}
    if device.type == "cuda":
        found["cuda"] = torch.cuda.default_generators[device.index]
    if isinstance(own := getattr(batches, "generator", None), torch.Generator):
        found["batches"] = own
    return found
