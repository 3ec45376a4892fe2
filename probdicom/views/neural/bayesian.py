"""Any network of linear and convolutional layers, made Bayesian."""

import math
import weakref
from collections import Counter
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
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import effectful
from pyro.poutine.util import site_is_subsample
from torch import Tensor, nn
from torch.distributions import kl_divergence

from probdicom.training.elbo import CommonNoise
from probdicom.views.neural.base import LocalModule, local_copy
from probdicom.views.neural.layers import WEIGHTED_LAYERS, StackedLinear


class BayesianNetwork(nn.Module):
    """A copy of `network` whose linear and convolutional weights are `PyroSample`s, with a mean-field guide.

    Each weight and bias has the prior N(0, prior_scale² / fan-in). The guide's means start at the
    weights that `network` has now, random or trained, and its scales at `initial_scale` times the
    prior's. Frozen weights stay fixed, and other parameters, such as batch normalisation's, point estimates.

    Calling it runs the network on one draw from the guide. `model` and `guide` are the Pyro pair.
    With `posterior` and `kl` they are its public members; its attributes may change.
    """

    def __init__(self, network: nn.Module, *, prior_scale: float = 1.0, initial_scale: float = 0.03) -> None:
        super().__init__()
        if not (prior_scale > 0 and initial_scale > 0):
            raise ValueError(f"prior_scale and initial_scale must be positive; got {prior_scale}, {initial_scale}.")
        self.network = local_copy(network)
        self.stacked = any(isinstance(layer, StackedLinear) for layer in network.modules())
        self.locs, self.log_scales = nn.ParameterList(), nn.ParameterList()
        self.prior_scales: dict[str, float] = {}  # by site name
        self._context = LocalModule()._pyro_context  # shared by the layers: one draw of each weight per call

        layers = _trainable_layers(self.network)
        self.layers = tuple(layers)  # their paths
        for path, layer in layers.items():
            scale = prior_scale / math.sqrt(_fan_in(layer))
            layer.register_buffer("prior_scale", layer.weight.new_tensor(scale), persistent=False)
            # Only the layers become PyroModules. Pyro's containers rename what is shared or sliced.
            to_pyro_module_(layer, recurse=False)
            layer._pyro_name, layer._pyro_context = path, self._context
            for name, start in list(layer.named_parameters(recurse=False)):
                if not start.requires_grad:
                    continue
                self.prior_scales[f"{path}.{name}".lstrip(".")] = scale
                self.locs.append(nn.Parameter(start.detach()))
                self.log_scales.append(nn.Parameter(torch.full_like(start, math.log(initial_scale * scale))))
                setattr(layer, name, PyroSample(_WeightPrior(start.shape[self.stacked :])))

    def forward(self, *inputs: Any) -> Any:
        with poutine.block():
            with CommonNoise() if self.stacked else ExitStack():
                weights = self._draw()
            with _UseWeights(weights):
                return self.model(*inputs)

    def model(self, *inputs: Any) -> Any:
        """The network's output, with weights drawn from the prior."""
        with self._context, pyro.settings.context(module_local_params=True), self._runs_plate():
            return self.network(*inputs)

    def guide(self, *_inputs: Any) -> dict[str, Tensor]:
        """Draw the weights from the mean-field posterior."""
        for name, parameter in self.named_parameters():  # shown to `SVI`, but kept out of the global store
            if parameter.requires_grad:
                _announce(name, parameter)
        return self._draw()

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

    def _draw(self) -> dict[str, Tensor]:
        with self._runs_plate():
            return {
                name: pyro.sample(name, weights.to_event(weights.loc.ndim - self.stacked))
                for name, weights in self.posterior().items()
            }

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


class _UseWeights(Messenger):
    """`poutine.replay`, except that a site with no value is an error and not a silent draw from its prior."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        self.weights = weights

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.weights:
            msg["value"] = self.weights[msg["name"]]
        elif not (msg["is_observed"] or site_is_subsample(msg)):
            raise ValueError(f"The network samples {msg['name']!r}, which is not one of its Bayesian weights.")


def _announce(name: str, parameter: nn.Parameter) -> None:
    value: Any = parameter.detach()
    value.unconstrained = weakref.ref(parameter)  # where Pyro's optimisers look
    site: Any = effectful(lambda *_: value, type="param")
    site(name, name=name)


def _trainable_layers(network: nn.Module) -> dict[str, Any]:
    layers = {}
    owners = Counter(weight for layer in network.modules() for weight in layer.parameters(recurse=False))
    for path, layer in network.named_modules():
        if isinstance(layer, WEIGHTED_LAYERS) and any(parameter.requires_grad for parameter in layer.parameters()):
            if "weight" not in dict(layer.named_parameters(recurse=False)):
                raise ValueError(f"Layer {path!r} computes its weight, as weight_norm does, so it cannot have a prior.")
            if any(owners[weight] > 1 and weight.requires_grad for weight in layer.parameters()):
                raise ValueError(
                    f"Layer {path!r} has a weight that is tied to another layer's, which is not supported."
                )
            layers[path] = layer
    if not layers:
        raise ValueError(f"{type(network).__name__} has no linear or convolutional layer to make Bayesian.")
    return layers


def _fan_in(layer: Any) -> int:
    if hasattr(layer, "in_features"):
        return layer.in_features
    return layer.in_channels // layer.groups * math.prod(layer.kernel_size)
