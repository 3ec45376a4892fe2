"""Labels of which a few are wild: slips of a decimal point or a unit, or codes such as 9999."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from probdicom.columns.missing_codes import looks_like_code
from probdicom.labels.censoring import evenly_spread
from probdicom.labels.likelihood import Likelihood, MixtureModel
from probdicom.labels.observations import Bounds, Observations

MAX_WILD_SHARE = 0.2  # more labels than this are a second population, which the intervals should cover
_MIN_GAP = 0.75  # between a wild label and the regular ones, as a share of their range
MIN_SLIP_FACTOR = 20  # between a slip of one decimal place, which skewed labels hide, and a slip of two
_MIN_CODE_FACTOR = 5  # where most labels are equal, one this many times as far off as any other is suspect
_MAX_PROPOSALS = 3  # each costs a quick regression


@dataclass(frozen=True)
class Contaminated(Likelihood):
    """A label follows the `base` likelihood, or with a small chance is wild and unrelated to its row.

    The wild labels are those with one of the `wild` values. The views learn their rows as they do censored ones, from
    what they expect there. Predictions are of the true value, so they have no wild part.
    """

    base: Likelihood
    wild: tuple[float, ...]

    @property
    def bounds(self) -> Bounds:  # type: ignore[override]
        return self.base.bounds

    def to_latent(self, y: np.ndarray) -> np.ndarray:
        return self.base.to_latent(y)

    def from_latent(self, z: np.ndarray) -> np.ndarray:
        return self.base.from_latent(z)

    def slope(self, y: np.ndarray) -> np.ndarray:
        return self.base.slope(y)

    @property
    def name(self) -> str:
        return "contaminated"

    @property
    def is_linear(self) -> bool:
        return self.base.is_linear

    def is_wild(self, y: np.ndarray) -> np.ndarray:
        return np.isin(y, self.wild)

    def working_targets(self, labels: Observations, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        return np.where(
            self.is_wild(labels.y), mean, self.base.working_targets(self._without_wild(labels, mean), mean, std)
        )

    def latent_draws(self, labels: Observations, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        is_wild = self.is_wild(labels.y)
        draws = self.base.latent_draws(self._without_wild(labels, mean), mean, std)
        return np.where(is_wild, mean + std * ndtri(evenly_spread(is_wild)), draws)

    @property
    def masses(self) -> tuple[float, ...]:
        return self.base.masses

    @property
    def between_masses(self) -> Likelihood:
        return self.base.between_masses

    def fit_mixture(self, mean: np.ndarray, std: np.ndarray, y: np.ndarray, weight: np.ndarray) -> MixtureModel:
        return self.base.fit_mixture(mean, std, y, weight)

    def _without_wild(self, labels: Observations, mean: np.ndarray) -> Observations:
        """A wild label need not have a latent value, so its prediction stands in for it."""
        return Observations(np.where(self.is_wild(labels.y), self.label_at(mean), labels.y), labels.side, labels.weight)


def outlying_values(y: np.ndarray, masses: tuple[float, ...]) -> Iterator[np.ndarray]:
    """Sets of a few labels that lie well apart from all others, the largest sets first.

    Labels at one of the `masses` are never wild, and do not count among the others. For positive labels a gap on the
    logarithmic scale will do too, since a value that is 100 times too small may lie close to the rest.
    """
    values = np.sort(y[~np.isin(y, masses)])
    most = int(MAX_WILD_SHARE * len(values))
    if masses:
        yield from _far_from(masses[0], y, MIN_SLIP_FACTOR)
    # Beside skewed amounts −99 is not far from the rest, but it alone has the wrong sign.
    if len(negative := np.unique(y[y < 0])) == 1 and looks_like_code(negative[0]) and np.mean(y < 0) <= MAX_WILD_SHARE:
        yield negative
    if not most:
        return
    if values[most] == values[-1 - most]:  # most of them are the same, so they have no range to measure a gap by
        yield from _far_from(values[most], y, _MIN_CODE_FACTOR)
        if not masses:  # a wild label, such as −999 among amounts, may have hidden that this value is a bound
            yield from outlying_values(y, (values[most],))
        return
    scales = [values / np.abs(values).max(), *([np.log(values)] if values[0] > 0 else [])]
    counts = []  # for each end, the numbers of labels that a gap sets apart
    for end in 1, -1:
        found = {0}
        for scale in scales:
            ordered = (end * scale)[::end]  # the labels at this end come first
            gaps, ranges = np.diff(ordered)[:most], ordered[-1 - most] - ordered[1 : most + 1]
            found |= {int(count) + 1 for count in np.flatnonzero(gaps > _MIN_GAP * ranges)}
        counts.append(found)
    pairs = [(low, high) for low in counts[0] for high in counts[1] if 0 < low + high <= most]
    for low, high in sorted(pairs, key=lambda pair: (-sum(pair), pair))[:_MAX_PROPOSALS]:
        yield np.r_[values[:low], values[len(values) - high :]]


def _far_from(usual: float, y: np.ndarray, factor: float) -> Iterator[np.ndarray]:
    """The few labels, if any, that are over `factor` times as far from the `usual` one as all others."""
    others = y[y != usual]
    distances, counts = (each[::-1] for each in np.unique(np.abs(others - usual), return_counts=True))
    jumps = np.flatnonzero(distances[:-1] > factor * distances[1:])
    values_beyond, labels_beyond = jumps + 1, counts.cumsum()[jumps]
    # A repeated code counts once against the `others`, which may be few, and with every repeat against all labels.
    are_few = values_beyond <= MAX_WILD_SHARE * (values_beyond + len(others) - labels_beyond)
    if len(jumps := jumps[are_few & (labels_beyond <= MAX_WILD_SHARE * len(y))]):
        yield others[np.abs(others - usual) >= distances[jumps[-1]]]
