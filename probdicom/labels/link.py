"""Link functions, which map a skewed or bounded label to a scale on which its errors are about Gaussian."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import expit, ndtri
from scipy.stats import skew

from probdicom.labels.observations import Bounds, Observations
from probdicom.numerics import loc_and_scale

_MIN_SKEWNESS = 0.7  # milder skew is left to the views, and saves the time of trying links
_POLES = 8  # candidates at each end, from nearly a logarithm to nearly a line
_CURVE_MARGIN = 1.0  # deviations of the latent value: how far a curve goes on past the largest label to be expected
_MAX_CURVE_MARGIN = 1.5  # caps that margin, in units of z: under a logarithm it is a factor of 4.5 in the label


@dataclass(frozen=True)
class Link:
    """z = log(y − a) − log(b − y), for the `poles` a and b. An infinite pole drops its term; with none, z = y.

    A near pole gives the logarithm or the logit, and a far one a gentle curve. That holds between the `knots`. Beyond a
    knot the link goes on with the same slope: as a line, so that a wide spread in z cannot become an astronomical one
    in y; or as a logarithm toward an `asymptote`, which the label approaches and never reaches.
    """

    poles: Bounds = (-math.inf, math.inf)
    knots: Bounds = (-math.inf, math.inf)
    asymptotes: Bounds = (-math.inf, math.inf)

    @property
    def is_curved(self) -> bool:
        """Whether it is anything but the identity between its knots."""
        return bool(np.isfinite(self.poles).any())

    def __call__(self, y: np.ndarray) -> np.ndarray:
        inner = np.clip(y, *self.knots)
        with np.errstate(divide="ignore", invalid="ignore"):
            beyond = np.where(y == inner, 0.0, y - inner)  # an infinite y may be its own knot
            for asymptote, room in self._approaches():
                beyond = np.where(beyond * room < 0, room * np.log(((y - asymptote) / room).clip(0)), beyond)
            return self._curve(inner) + np.where(beyond == 0, 0.0, self._curve_slope(inner) * beyond)

    def slope(self, y: np.ndarray) -> np.ndarray:
        """dz / dy."""
        slope = self._curve_slope(np.clip(y, *self.knots))
        with np.errstate(divide="ignore", over="ignore"):
            for asymptote, room in self._approaches():
                slope = slope / ((y - asymptote) / room).clip(0, 1)
        return slope

    def inverse(self, z: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            inner = np.clip(z, *self._curve(np.array(self.knots)))
            y = self._inverse_curve(inner)
            beyond = np.where(z == inner, 0.0, z - inner) / self._curve_slope(y)
        y = y + beyond
        for asymptote, room in self._approaches():
            y = np.where(beyond * room < 0, asymptote + room * np.exp((beyond / room).clip(max=0)), y)
        return y

    def _approaches(self) -> list[tuple[float, float]]:
        """Each finite asymptote, and the signed distance from it to its knot."""
        pairs = zip(self.knots, self.asymptotes, strict=True)
        return [(asymptote, knot - asymptote) for knot, asymptote in pairs if math.isfinite(asymptote)]

    def _curve(self, y: np.ndarray) -> np.ndarray:
        a, b = self.poles
        if not self.is_curved:
            return y
        if b == math.inf:
            return np.log(y - a)
        return -np.log(b - y) if a == -math.inf else np.log(y - a) - np.log(b - y)

    def _curve_slope(self, y: np.ndarray) -> np.ndarray:
        a, b = self.poles
        return 1 / (y - a) + 1 / (b - y) if self.is_curved else np.ones(np.shape(y))

    def _inverse_curve(self, z: np.ndarray) -> np.ndarray:
        a, b = self.poles
        if not self.is_curved:
            return z
        if b == math.inf:
            return a + np.exp(z)
        return b - np.exp(-z) if a == -math.inf else a + (b - a) * expit(z)


def approaching(link: Link, y: np.ndarray, bounds: Bounds) -> Link:
    """`link` with an asymptote at each bound that none of the labels `y` reaches, so that no probability gathers there.

    The approach sets in halfway from the outermost label to the bound, or at the link's own knot if that is nearer.
    """
    (low, high), asymptotes = link.knots, [-math.inf, math.inf]
    if -math.inf < bounds[0] < y.min():
        low, asymptotes[0] = max(low, bounds[0] / 2 + float(y.min()) / 2), bounds[0]
    if y.max() < bounds[1] < math.inf:
        high, asymptotes[1] = min(high, bounds[1] / 2 + float(y.max()) / 2), bounds[1]
    return Link(link.poles, (low, high), (asymptotes[0], asymptotes[1]))


def curved_links(labels: Observations, bounds: Bounds, always: bool = False) -> Iterator[Link]:
    """Links with a pole at the end toward which the labels crowd; or at either end and both, if both are bounded.

    Censoring hides a skew, so censored labels try both ends. With `always`, so do labels that show no skew.
    """
    y = labels.y
    has_two_bounds, skewness = bool(np.isfinite(bounds).all()), skew((y - y.min()) / np.ptp(y))
    try_both = has_two_bounds or always or bool(labels.side.any())
    lower_ends, upper_ends = [(-math.inf, -math.inf)], [(math.inf, math.inf)]  # (pole, knot) pairs
    if try_both or skewness > _MIN_SKEWNESS:
        lower_ends += _poles_below(y, -1 in labels.side, bounds[0])
    if has_two_bounds or always or skewness < -_MIN_SKEWNESS:
        upper_ends += [(-pole, -knot) for pole, knot in _poles_below(-y, 1 in labels.side, -bounds[1])]
    for (a, low), (b, high) in product(lower_ends, upper_ends):
        if math.isfinite(a) and math.isfinite(b):
            if has_two_bounds:
                yield Link((a, b), (low, high))
        elif math.isfinite(a) or math.isfinite(b):
            yield _with_far_knot(Link((a, b), (low, high)), labels)


def _poles_below(y: np.ndarray, is_censored: bool, bound: float) -> list[tuple[float, float]]:
    """Poles at several distances below the labels, each with a knot nine tenths of the way to it.

    One pole is at the bound, or at 0 for positive labels: that gives the plain logarithm.
    """
    lowest, deviation = float(y.min()), float(loc_and_scale(y)[1])
    nearest = float(np.quantile(y[y > lowest], 0.02, method="lower")) - lowest
    if is_censored:  # the labels do not show how far the values go on, so the pole must leave them room
        nearest = max(nearest, lowest - bound if math.isfinite(bound) else deviation)
    distances = np.geomspace(max(nearest, 1e-9 * abs(lowest)), 2 * max(deviation, nearest), _POLES).tolist()
    poles = [lowest - distance for distance in distances]
    if (natural := bound if math.isfinite(bound) else 0.0) < lowest:
        poles = [natural, *(pole for pole in poles if not math.isclose(lowest - pole, lowest - natural))]
    return [(pole, lowest - 0.9 * (lowest - pole)) for pole in poles]


def _with_far_knot(link: Link, labels: Observations) -> Link:
    """A link with one pole, whose curve ends a little beyond the labels at the other end.

    Where labels are censored there, a normal probability plot of the exact ones shows how far they would have reached.
    """
    end = 1 if math.isfinite(link.poles[0]) else -1
    outward = end * link._curve(labels.y)
    order = np.lexsort((end * labels.side, outward))
    outward, is_exact = outward[order], labels.side[order] == 0
    normal_scores = ndtri((np.arange(len(outward)) + 0.5) / len(outward))
    slope, intercept = np.polyfit(normal_scores[is_exact], outward[is_exact], 1)
    reach = max(outward[-1], intercept + slope * normal_scores[-1]) if end in labels.side else outward[-1]
    knot = float(link._inverse_curve(end * (reach + min(_CURVE_MARGIN * slope, _MAX_CURVE_MARGIN))))
    return replace(link, knots=(link.knots[0], knot) if end > 0 else (knot, link.knots[1]))
