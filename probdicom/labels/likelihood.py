"""The likelihood: all that a model knows about how a label relates to the latent value z that the views predict.

To add a kind of label, subclass `Likelihood` in a file of its own, as `gaussian.py`, `hurdle.py` and `contaminated.py`
do. An instance can be passed as `DiCoMRegressor(likelihood=...)` at once. To have it chosen automatically and saved,
offer it in `candidates.py` and name it in `storage/kinds.py`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from probdicom.labels.censoring import Censored, truncated_draws, truncated_moments
from probdicom.labels.observations import Bounds, Observations

_MASS_WIDTH = 0.1  # in deviations of the latent value


class Mixture(NamedTuple):
    """Each row's label is one of the likelihood's `masses`, or else has a latent value of about `loc` ± `scale`."""

    chances: np.ndarray  # (masses, rows)
    loc: np.ndarray  # (rows,), like the next
    scale: np.ndarray


# From the mean and the standard deviation that the consensus gives each row, to the parts of its label's distribution.
MixtureModel = Callable[[np.ndarray, np.ndarray], Mixture]


@dataclass(frozen=True)
class NoMasses:
    """The `MixtureModel` of a continuous label."""

    def __call__(self, mean: np.ndarray, std: np.ndarray) -> Mixture:
        return Mixture(np.empty((0, len(mean))), mean, std)


class Likelihood(ABC):
    """How a label relates to the latent value z. A subclass gives an increasing map between the two, and its slope.

    The three methods to write each take an array and return one of the same shape. `to_latent(y)` gives the latent
    value of each label, `from_latent(z)` is its inverse, and `slope(y)` is the derivative dz / dy.

    The label is `clip(from_latent(z), bounds)`, and of a censored label only a limit is known. The other methods follow
    from that. Override one to change that step alone.

    Attributes
    ----------
    bounds
        The lowest and the highest label. A bound holds all the probability that would lie beyond it.

    Examples
    --------
    >>> class LogNormal(Likelihood):
    ...     bounds = (0.0, np.inf)
    ...     to_latent, from_latent, slope = np.log, np.exp, np.reciprocal
    >>> LogNormal().label_at(np.zeros(1))
    array([1.])
    """

    bounds: Bounds = (-math.inf, math.inf)

    @abstractmethod
    def to_latent(self, y: np.ndarray) -> np.ndarray:
        """The latent value z of each label."""

    @abstractmethod
    def from_latent(self, z: np.ndarray) -> np.ndarray:
        """The inverse of `to_latent`, without regard to the bounds."""

    @abstractmethod
    def slope(self, y: np.ndarray) -> np.ndarray:
        """dz / dy at each label."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def is_linear(self) -> bool:
        """Whether the latent value is the label itself, except perhaps close to a bound."""
        return False

    def label_at(self, z: np.ndarray) -> np.ndarray:
        """The label that each latent value gives, within the bounds."""
        return np.clip(self.from_latent(z), *self.bounds)

    # What the views and the prior learn from

    def is_wild(self, y: np.ndarray) -> np.ndarray:
        """Which labels are taken for mistakes, and say nothing about their rows."""
        return np.zeros(np.shape(y), bool)

    def is_exact(self, labels: Observations) -> np.ndarray:
        """Which labels give their row's latent value: those that are neither censored nor wild."""
        return (labels.side == 0) & ~self.is_wild(labels.y)

    def working_targets(self, labels: Observations, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """What the views regress on: the expected z of each label, if z ~ N(mean, std²) before the label is seen."""
        return truncated_moments(self.to_latent(labels.y), labels.side, mean, std)[0]

    def latent_draws(self, labels: Observations, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """What errors are measured against: a draw of z for each label, if z ~ N(mean, std²) before it is seen."""
        return truncated_draws(self.to_latent(labels.y), labels.side, mean, std)

    def standardised(self, labels: Observations, loc: float, scale: float) -> Observations:
        """The labels as `log_prob` takes them: latent values in the views' units, of which a wild one has no weight."""
        is_wild = self.is_wild(labels.y)
        z = np.where(is_wild, 0.0, (self.to_latent(labels.y) - loc) / scale)
        # Trees can predict the labels at a mass exactly. That has an unbounded likelihood, and would win them all the
        # weight. So those labels are dequantised: they are put a little above and below the mass in turn.
        at_mass = np.isin(labels.y, self.masses)
        z = z + _MASS_WIDTH * at_mass * (-1) ** at_mass.cumsum()
        weight = np.where(is_wild, 0.0, labels.weight)
        return Observations(z, labels.side, weight / weight[~is_wild].mean())

    def log_prob(self, latent: Any, centre: Tensor, labels: Observations) -> Tensor:
        """The log likelihood of the `standardised` labels, by which the prior is fitted.

        `latent` is the distribution of each standardised z, around `centre`.
        """
        if labels.side.any():
            latent = Censored(latent, centre, torch.from_numpy(labels.side).double())
        return latent.log_prob(torch.from_numpy(labels.y))

    # What a new label's distribution is made of

    @property
    def masses(self) -> tuple[float, ...]:
        """The bounds that have a probability of their own."""
        return ()

    @property
    def between_masses(self) -> "Likelihood":
        """The likelihood of the labels that lie at none of the `masses`."""
        return self

    def fit_mixture(self, mean: np.ndarray, std: np.ndarray, y: np.ndarray, weight: np.ndarray) -> MixtureModel:
        """Learn the chances of the `masses` from the labels `y` and their held-out latent `mean` and `std`."""
        return NoMasses()
