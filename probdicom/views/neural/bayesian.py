"""Any network of linear and convolutional layers, made Bayesian."""

import math
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import Normal
from pyro.nn import PyroModule
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import effectful
from pyro.poutine.util import site_is_subsample
from torch import Tensor, nn
from torch.distributions import kl_divergence

from probdicom.training.elbo import CommonNoise
from probdicom.views.neural.base import local_copy
from probdicom.views.neural.layers import WEIGHTED_LAYERS, StackedLinear


class BayesianNetwork(nn.Module):
    """A copy of `network` whose linear and convolutional weights are sample sites, with a mean-field guide.

    Each weight and bias has the prior N(0, prior_scale² / fan-in). The guide's means start at the
    weights that `network` has now, random or trained, and its scales at `initial_scale` times the
    prior's. Frozen weights stay fixed, and other parameters, such as batch normalisation's, point estimates.
    A site is named as its weight is in the network, after "`name`." if there is one.

    Calling it runs the network on one draw from the guide. `model` and `guide` are the Pyro pair.
    With `posterior` and `kl` they are its public members; its attributes may change.
    """

    @torch.inference_mode(False)  # weights made in inference mode could never train
    def __init__(
        self, network: nn.Module, *, name: str = "", prior_scale: float = 1.0, initial_scale: float = 0.03
    ) -> None:
        super().__init__()
        if not (prior_scale > 0 and initial_scale > 0):
            raise ValueError(f"prior_scale and initial_scale must be positive; got {prior_scale}, {initial_scale}.")
        self.network = local_copy(network)
        self.prefix = f"{name}." if name else ""
        self.stacked = any(isinstance(layer, StackedLinear) for layer in network.modules())
        self.locs, self.log_scales = nn.ParameterList(), nn.ParameterList()
        self.prior_scales: dict[str, float] = {}  # by the weight's name in the network
        self._has_pyro_modules = any(isinstance(part, PyroModule) for part in network.modules())
        self._slots: list[tuple[nn.Module, str]] = []  # where each weight goes; they hold None between calls

        layers = _trainable_layers(self.network)
        self.layers = tuple(layers)  # their paths
        for path, layer in layers.items():
            scale = prior_scale / math.sqrt(_fan_in(layer))
            for slot, start in list(layer.named_parameters(recurse=False)):
                if not start.requires_grad:
                    continue
                self.prior_scales[f"{path}.{slot}".lstrip(".")] = scale
                self.locs.append(nn.Parameter(start.detach()))
                self.log_scales.append(nn.Parameter(torch.full_like(start, math.log(initial_scale * scale))))
                del layer._parameters[slot]
                vars(layer)[slot] = None
                self._slots.append((layer, slot))

    def forward(self, *inputs: Any) -> Any:
        with poutine.block():
            with CommonNoise() if self.stacked else ExitStack():
                weights = self._draw(self.posterior())
            with _NoOtherLatents(), self._using(weights.values()):
                return self.network(*inputs)

    def model(self, *inputs: Any) -> Any:
        """The network's output, with weights drawn from the prior. It works with any of Pyro's guides."""
        _announce(self.network.named_parameters(self.prefix + "network"))  # the point estimates
        with self._using(self._draw(self._prior()).values()):
            return self.network(*inputs)

    def guide(self, *_inputs: Any, **_options: Any) -> dict[str, Tensor]:
        """Draw the weights from the mean-field posterior."""
        _announce(self.named_parameters(self.prefix[:-1]))
        return self._draw(self.posterior())

    def posterior(self) -> dict[str, Any]:
        """The guide's distribution of each weight tensor, by its name in the network."""
        # Validation would make every prediction wait for the device, once for each weight tensor.
        sites = zip(self.prior_scales, self.locs, self.log_scales, strict=True)
        return {name: Normal(loc, log_scale.exp(), validate_args=False) for name, loc, log_scale in sites}

    def kl(self) -> Tensor:
        """KL(guide ‖ prior), analytic and summed over all weights. Shape: (runs,), which is (1,) for a plain module."""
        terms = map(kl_divergence, self.posterior().values(), self._prior().values())
        return torch.stack([term.reshape(self._runs, -1).sum(1) for term in terms]).sum(0)

    def _prior(self) -> dict[str, Normal]:
        """Scalars, filled on the weights' device: a Python number would be copied there at every step."""
        zero = self.locs[0].data.new_zeros(())
        return {name: Normal(zero, zero.new_full((), scale)) for name, scale in self.prior_scales.items()}

    def _draw(self, distributions: dict[str, Normal]) -> dict[str, Tensor]:
        drawn = {}
        runs = (self.prefix + "runs", self._runs)
        with pyro.plate(*runs, device=self.locs[0].device) if self.stacked else ExitStack():
            for (name, normal), loc in zip(distributions.items(), self.locs, strict=True):
                shape = loc.data.shape  # NUTS's JIT refuses any use of a parameter, even for its shape
                whole = normal if normal.batch_shape == shape else normal.expand(shape)
                drawn[self.prefix + name] = _sample(self.prefix + name, whole.to_event(loc.ndim - self.stacked), loc)
        return drawn

    @contextmanager
    def _using(self, weights: Iterable[Tensor]) -> Iterator[None]:
        with ExitStack() as stack:
            if self._has_pyro_modules:  # their parameters are announced already, and stay out of the global store
                stack.enter_context(pyro.settings.context(module_local_params=True))
                stack.enter_context(poutine.block(hide_types=["param"]))
            for (layer, slot), weight in zip(self._slots, weights, strict=True):
                vars(layer)[slot] = weight
                stack.callback(vars(layer).__setitem__, slot, None)
            yield

    @property
    def _runs(self) -> int:
        return len(self.locs[0]) if self.stacked else 1


class _NoOtherLatents(Messenger):
    """A site that the guide does not cover is an error, and not a silent draw from its prior."""

    def _pyro_sample(self, msg: Any) -> None:
        if not (msg["is_observed"] or site_is_subsample(msg)):
            raise ValueError(f"The network samples {msg['name']!r}, which is not one of its Bayesian weights.")


def _sample(site: str, distribution: Any, like: Tensor) -> Tensor:
    try:
        weight = pyro.sample(site, distribution)
    except RuntimeError as error:
        if "Multiple sample sites" in str(error):
            advice = "Give each BayesianNetwork its own name=, and call its model once, on all the rows."
            raise RuntimeError(f"{error}. {advice}") from error
        raise
    if weight.ndim == like.ndim:
        return weight
    if weight.numel() != like.numel():
        raise ValueError(
            f"{site!r} was drawn with shape {tuple(weight.shape)}, but a layer takes one set of weights at a time. "
            "Call the network outside any plate, without vectorize_particles=True or Predictive(parallel=True)."
        )
    return weight.reshape(like.shape)  # `Predictive` pads draws with axes of one


def _announce(parameters: Iterable[tuple[str, nn.Parameter]]) -> None:
    """Show parameters to `SVI` without the global store. It keeps one of each name, so names end in an identity."""
    for name, parameter in parameters:
        if parameter.requires_grad:
            value: Any = parameter.detach()
            value.unconstrained = weakref.ref(parameter)  # where Pyro's optimisers look
            _param(name, value, name=f"{name}@{id(parameter):x}")


_param: Any = effectful(lambda _, value: value, type="param")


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
