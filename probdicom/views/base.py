"""What all views share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro.nn import PyroModule
from torch import Tensor

Augmentation = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class GaussianNoise:
    """The paper's augmentation: add noise of standard deviation `scale`."""

    scale: float

    def __call__(self, x: Tensor) -> Tensor:
        return x.add(torch.randn_like(x), alpha=self.scale)


class LocalModule(PyroModule):
    """A PyroModule whose parameters never enter Pyro's global store, where another model could inherit them."""

    def __init__(self) -> None:
        with pyro.settings.context(module_local_params=True):  # Pyro reads the setting here, too
            super().__init__()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with pyro.settings.context(module_local_params=True):
            return super().__call__(*args, **kwargs)


class Views(LocalModule):
    """M views of each row, whose inputs are augmented in training only."""

    def __init__(self, n_views: int, augment: Augmentation) -> None:
        super().__init__()
        self.n_views = n_views
        self.augment = augment

    def augmented(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        augmented = self.augment(x.clone())  # a user's function may work in place
        if not isinstance(augmented, Tensor) or augmented.shape != x.shape:
            got = tuple(augmented.shape) if isinstance(augmented, Tensor) else type(augmented).__name__
            raise ValueError(f"augment must return a tensor of its input's shape {tuple(x.shape)}; got {got}.")
        return augmented
