"""Priors: what the model assumes about the noise of its readings.

Scales are in the units of the views. The estimator standardises its target, so the priors here expect
scales of order one or below.
"""

import math
from dataclasses import dataclass, field
from numbers import Integral
from typing import TypedDict

import pyro
import torch
from pyro.distributions import Dirichlet, LogNormal, Normal
from torch import Tensor

from probdicom.consensus.conditionals import like
from probdicom.consensus.potentials import Potential, is_gaussian, settle, student_t

PAPER_SCALE = math.sqrt(0.5)  # at σ_m² = ½ and σ_y = 0, the loss is the paper's equation 10
_CONCENTRATION, _SLOPE_SCALE = 0.5, 0.15


class Assumptions(TypedDict):
    """One draw of a prior, as keyword arguments of the programs."""

    scales: Tensor  # (rows, M)
    y_scale: Tensor  # (rows,)
    biases: Tensor | None  # (rows, M)
    loadings: Tensor | None  # (rows, M, K)
    view_potential: Potential
    label_potential: Potential


@dataclass(frozen=True, kw_only=True)
class Prior:
    """The paper's assumption: equal, fixed scales. Subclass it and override `scales`, `biases` or `loadings`.

    The potentials are functions `(f_c, scale) -> distribution` on the real line. The views' is symmetric about `f_c`;
    a lopsided label's is shifted so that its mean is `f_c`. Whatever any of these draws with `pyro.sample` is inferred.
    """

    view_potential: Potential = Normal
    label_potential: Potential = Normal

    def __post_init__(self) -> None:
        if student_t in (self.view_potential, self.label_potential):
            raise TypeError("student_t makes a potential, so call it: student_t() or student_t(df).")

    def scales(self, x: Tensor, n_views: int) -> tuple[Tensor, Tensor]:
        """The views' scales, broadcasting to (rows, M), and the label's, broadcasting to (rows,).

        `x` holds the inputs, (rows, inputs). An infinite scale makes a view missing from that row.
        """
        return x.new_tensor(PAPER_SCALE), x.new_tensor(fixed_y_scale(self.label_potential))

    def biases(self, x: Tensor, n_views: int) -> Tensor | None:
        """What each view adds to `f_c`, broadcasting to (rows, M)."""
        return None

    def loadings(self, x: Tensor, n_views: int) -> Tensor | None:
        """How K shared errors, each N(0, 1), enter the views, broadcasting to (rows, M, K)."""
        return None

    def assumptions(self, x: Tensor, n_views: int) -> Assumptions:
        """One draw of all of it, for `model`, `guide`, `tempered` or `predictive`: `model(views, **assumptions)`."""
        shape, returned = (len(x), n_views), self.scales(x, n_views)
        biases, loadings = self.biases(x, n_views), self.loadings(x, n_views)
        broken = "scales must return scales that broadcast to (rows, M) and to (rows,)"
        try:
            scales, y_scale = (like(x, part) for part in returned)
            scales, y_scale = scales.expand(shape), y_scale.expand(len(x))
            broken = "biases must broadcast to (rows, M)"
            biases = None if biases is None else like(x, biases).expand(shape)
            broken = "loadings must broadcast to (rows, M, K)"
            loadings = None if loadings is None else like(x, loadings)[..., :, :].expand(*shape, -1)
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"{type(self).__name__}.{broken}.") from error
        view, label = settle(self.view_potential, self.label_potential, scales, centre=True)
        return Assumptions(
            scales=scales, y_scale=y_scale, biases=biases, loadings=loadings, view_potential=view, label_potential=label
        )


@dataclass(frozen=True, kw_only=True)
class Asymmetric(Prior):
    """Each view has a scale of its own, so the consensus weights unlike views by their precision."""

    def scales(self, x: Tensor, n_views: int) -> tuple[Tensor, Tensor]:
        return _sample_scale("scales", x, n_views), _sample_scale("y_scale", x)


@dataclass(frozen=True, kw_only=True)
class Biased(Asymmetric):
    """Each view has a scale and a bias of its own. A bias that all views share shows only against labels."""

    def biases(self, x: Tensor, n_views: int) -> Tensor:
        return pyro.sample("biases", Normal(x.new_zeros(n_views), 0.5).to_event(1))


@dataclass(frozen=True, kw_only=True)
class Correlated(Asymmetric):
    """Beside its own error, each view takes its part of `rank` shared ones. `rank=None` allows any covariance."""

    rank: int | None = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.rank is None or (isinstance(self.rank, Integral) and self.rank > 0)):
            raise ValueError(f"rank must be a whole number of at least 1, or None; got {self.rank!r}.")

    def loadings(self, x: Tensor, n_views: int) -> Tensor:
        rank = self.rank or n_views
        return pyro.sample("loadings", Normal(x.new_zeros(n_views, rank), 0.5 / math.sqrt(rank)).to_event(2))


@dataclass(frozen=True, kw_only=True)
class Heteroscedastic(Prior):
    """The scales of each view and of the label vary with the input, through a Bayesian network of one layer."""

    hidden_units: int = 16

    def scales(self, x: Tensor, n_views: int) -> tuple[Tensor, Tensor]:
        if x.shape[1] == 0:
            raise ValueError("A heteroscedastic prior needs the inputs x.")
        typical = _sample_scale("typical_scales", x, n_views + 1)
        inner = _sample_weights("inner", x, x.shape[1], self.hidden_units)
        offset = _sample_weights("offset", x, 1, self.hidden_units)
        outer = _sample_weights("outer", x, self.hidden_units, n_views + 1)
        scales = typical * (torch.tanh(x @ inner + offset) @ outer).exp()  # (rows, M + 1)
        return scales[:, :-1], scales[:, -1]


@dataclass(frozen=True, kw_only=True)
class HeavyTailed(Prior):
    """Student-t readings, with one scale for all views and one for the label.

    Outvoting a wild view takes three views or more.
    """

    view_potential: Potential = field(default_factory=student_t)
    label_potential: Potential = field(default_factory=student_t)

    def scales(self, x: Tensor, n_views: int) -> tuple[Tensor, Tensor]:
        return _sample_scale("scale", x), _sample_scale("y_scale", x)


@dataclass(frozen=True, kw_only=True)
class SharedErrors(Prior):
    """The default method's. Views of one table err together, so how many agree says nothing of the error's size.

    The weights and the size therefore have sites of their own. In place of the inputs it reads cues to that size,
    such as the views' doubt and disagreement. In the prior on the weights, the first `as_one` views count as one.
    """

    as_one: int = 1

    def scales(self, x: Tensor, n_views: int) -> tuple[Tensor, Tensor]:
        concentration = x.new_full((n_views,), _CONCENTRATION)
        concentration[: self.as_one] /= self.as_one
        weights = pyro.sample("weights", Dirichlet(concentration))
        slopes = pyro.sample("slopes", Normal(x.new_zeros(x.shape[1]), _SLOPE_SCALE).to_event(1))
        level = pyro.sample("level", Normal(x.new_tensor(-1.0), 3.0))
        size = torch.exp(x @ slopes + level)
        return size[:, None] / weights.sqrt(), x.new_tensor(1e-9)  # which a label that is known exactly needs


def fixed_y_scale(label_potential: Potential) -> float:
    """σ_y while the views train. The paper's label is exact; any other potential needs a width to act."""
    return 0.0 if is_gaussian(label_potential) else 0.25


def _sample_scale(name: str, x: Tensor, *shape: int) -> Tensor:
    """Proper and weak: 95 % of the mass lies between 0.02 and 7."""
    return pyro.sample(name, LogNormal(x.new_full(shape, -1.0), 1.5).to_event(len(shape)))


def _sample_weights(name: str, x: Tensor, fan_in: int, fan_out: int) -> Tensor:
    return pyro.sample(name, Normal(x.new_zeros(fan_in, fan_out), fan_in**-0.5).to_event(2))
