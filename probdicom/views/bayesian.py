"""Any network of linear and convolutional layers, made Bayesian."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import Independent, Normal
from pyro.nn import PyroSample
from pyro.nn.module import to_pyro_module_
from torch import Tensor, nn
from torch.distributions import kl_divergence

from probdicom.training.elbo import CommonNoise
from probdicom.views.base import local_copy
from probdicom.views.layers import WEIGHTED_LAYERS, StackedLinear


class BayesianNetwork(nn.Module):
    """A copy of `network` whose linear and convolutional weights are `PyroSample`s, with a mean-field guide.

    Each weight and bias has the prior N(0, prior_scale² / fan-in). The guide's means start at the
    weights that `network` has now, random or trained, and its scales at `initial_scale` times the
    prior's. Other parameters, such as batch normalisation's, stay point estimates.

    Calling it runs the network on one draw from the guide. `model` and `guide` are the Pyro pair.
    """

    def __init__(self, network: nn.Module, *, prior_scale: float = 1.0, initial_scale: float = 0.03) -> None:
        super().__init__()
        if not (prior_scale > 0 and initial_scale > 0):
            raise ValueError(f"prior_scale and initial_scale must be positive; got {prior_scale}, {initial_scale}.")
        self.network = local_copy(network)
        with pyro.settings.context(module_local_params=True):
            to_pyro_module_(self.network)
        self.stacked = any(isinstance(layer, StackedLinear) for layer in network.modules())
        self.locs, self.log_scales = nn.ParameterList(), nn.ParameterList()
        self.prior_scales: dict[str, float] = {}  # by site name

        for path, layer in self.network.named_modules():
            if not isinstance(layer, WEIGHTED_LAYERS):
                continue
            fan_in = layer.in_features if isinstance(layer, StackedLinear) else layer.weight[0].numel()
            scale = prior_scale / math.sqrt(fan_in)
            layer.register_buffer("prior_scale", layer.weight.new_tensor(scale), persistent=False)
            for name, start in list(layer.named_parameters(recurse=False)):
                self.prior_scales[f"{path}.{name}".lstrip(".")] = scale
                self.locs.append(nn.Parameter(start.detach()))
                self.log_scales.append(nn.Parameter(torch.full_like(start, math.log(initial_scale * scale))))
                setattr(layer, name, PyroSample(_WeightPrior(start.shape[self.stacked :])))
        if not self.prior_scales:
            raise ValueError(f"{type(network).__name__} has no linear or convolutional layer to make Bayesian.")

    def forward(self, *inputs: Any) -> Any:
        with poutine.block():
            with poutine.trace() as draw, CommonNoise() if self.stacked else ExitStack():
                self.guide()
            return poutine.replay(self.model, draw.trace)(*inputs)

    def model(self, *inputs: Any) -> Any:
        """The network's output, with weights drawn from the prior."""
        with pyro.settings.context(module_local_params=True), self._runs_plate():
            return self.network(*inputs)

    def guide(self, *_inputs: Any) -> None:
        """Draw the weights from the mean-field posterior."""
        with self._runs_plate():
            for name, weights in self.posterior().items():
                pyro.sample(name, weights.to_event(weights.loc.ndim - self.stacked))

    def posterior(self) -> dict[str, Normal]:
        """The guide's distribution of each weight tensor, by its name in the network."""
        sites = zip(self.prior_scales, self.locs, self.log_scales, strict=True)
        return {name: Normal(loc, log_scale.exp()) for name, loc, log_scale in sites}

    def kl(self) -> Tensor:
        """KL(guide ‖ prior), analytic and summed over all weights. Shape: (runs,), which is (1,) for a plain module."""
        terms = [
            kl_divergence(weights, Normal(weights.loc.new_zeros(()), self.prior_scales[name]))
            for name, weights in self.posterior().items()
        ]
        return torch.stack([term.reshape(self._runs, -1).sum(1) for term in terms]).sum(0)

    @property
    def _runs(self) -> int:
        return len(self.locs[0]) if self.stacked else 1

    @contextmanager
    def _runs_plate(self) -> Iterator[None]:
        with pyro.plate("runs", self._runs, device=self.locs[0].device) if self.stacked else ExitStack():
            yield


@dataclass(frozen=True)
class _WeightPrior:
    """Built on demand from the layer's buffer, so that the prior follows the layer to its device."""

    shape: torch.Size

    def __call__(self, layer: Any) -> Independent:
        prior = Normal(torch.zeros_like(layer.prior_scale), layer.prior_scale)
        return prior.expand(self.shape).to_event(len(self.shape))
