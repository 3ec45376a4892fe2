"""The distribution of a prediction's standardised error, fitted to the held-out errors and conformally calibrated.

    error = loc + scale · sinh(asinh(score) + skew),   score = stretch(t),   t ~ Student-t(df)

The first step is the sinh-arcsinh family of skewed distributions. `stretch` is piecewise linear, and moves the central
intervals of the Student-t to the conformal quantiles of the held-out scores. Under a curved link, it also thins the
tails beyond those scores.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import stats
from scipy.optimize import minimize
from scipy.special import gammaln, ndtr, ndtri, stdtr, stdtrit

from probdicom.minimums import USUAL_LEVEL, highest_level
from probdicom.model.residuals import design_effect

_DEGREES_OF_FREEDOM = (3, 4, 6, 10, 20, 100)  # the fewest that leave a finite variance, up to nearly Gaussian
# The priors' standard deviations. The consensus aims at errors of mean 0 and variance 1.
_LOC_STD, _LOG_SCALE_STD, _SKEW_STD = 0.3, 1.0, 0.2
_INNER_LEVELS, _OUTER_LEVELS = (0.8, 0.5), (0.95, 0.99)  # that are conformal too, if there are errors enough
_MIN_ERRORS_BETWEEN = 4  # two such levels, and beyond the last; with fewer, the density there would be noise
_MIN_STRETCH = 0.2  # of the usual one, so that ties among the errors make no spike in the density
_TAIL_KNOTS = 20
_SIDES = np.array([-1, 1])
_PRIOR_ERRORS_BEYOND = 15  # with this many errors outside an interval, its ends move halfway to their own quantiles
_NORMAL_NODES = np.linspace(-6, 6, 73)  # for expectations; they miss 0.1 % of the variance of the heaviest tail


@dataclass(frozen=True)
class ErrorDistribution:
    df: float
    t_knots: np.ndarray  # above 0 and ascending; the stretch is proportional beyond the last
    score_knots: np.ndarray  # what each is stretched to: (2, knots) below and above 0, or (knots,) on both sides
    loc: float = 0.0
    scale: float = 1.0
    skew: float = 0.0
    is_centred: bool = True  # whether its mean is held at 0

    @classmethod
    def fit(cls, errors: np.ndarray, group: np.ndarray, weight: np.ndarray, centred: bool) -> "ErrorDistribution":
        """The `errors` of one `group` may be alike. With `centred`, the mean is 0 and only the shape is fitted.

        Errors that pass through a curved link are not `centred`.
        """
        if len(errors) <= _MIN_ERRORS_BETWEEN:  # too few to show a shape, so the tails stay heavy
            return cls(_DEGREES_OF_FREEDOM[1], np.ones(1), np.ones(1), is_centred=centred)
        weight = weight / weight.mean()
        # Errors that are off-centre would pass for skewed ones, and the interval would lean away from them.
        shape_of = errors - np.average(errors, weights=weight) if centred else errors
        evidence = weight / design_effect(errors, group)
        _, df, loc, scale, skew = min(_posterior_mode(shape_of, evidence, df, centred) for df in _DEGREES_OF_FREEDOM)
        fitted = cls(df, np.ones(1), np.ones(1), loc, scale, skew, centred)._calibrated(errors, group, weight)
        if centred:  # the mean depends on the stretch, so it is set to 0 before the last stretch and again after it
            fitted = fitted._centred()._calibrated(errors, group, weight)._centred()
        return fitted if centred else fitted._with_gaussian_tails(errors)

    def refitted(self, errors: np.ndarray, group: np.ndarray, weight: np.ndarray) -> "ErrorDistribution":
        """A distribution of the same kind for other errors."""
        return self.fit(errors, group, weight, self.is_centred)

    def cdf(self, error: np.ndarray) -> np.ndarray:
        return stdtr(self.df, self._undo_stretch(self._score(error))[0])

    def icdf(self, share: np.ndarray) -> np.ndarray:
        return self._error(self._stretch(stats.t.ppf(share, self.df)))

    def log_prob(self, error: np.ndarray) -> np.ndarray:
        t, slope = self._undo_stretch(self._score(error))
        return stats.t.logpdf(t, self.df) + np.log(slope * self._score_slope(error))

    def interval(self, level: float) -> np.ndarray:
        """The central interval. Shape: (2,)."""
        return self.icdf(np.array([1 - level, 1 + level]) / 2)

    @cached_property
    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Errors and weights whose weighted sum of any function is its expectation."""
        weights = stats.norm.pdf(_NORMAL_NODES)
        t = -np.sign(_NORMAL_NODES) * stdtrit(self.df, ndtr(-np.abs(_NORMAL_NODES)))  # exactly symmetric
        return self._error(self._stretch(t)), weights / weights.sum()

    def _error(self, score: np.ndarray) -> np.ndarray:
        return self.loc + self.scale * np.sinh(np.arcsinh(score) + self.skew)

    def _score(self, error: np.ndarray) -> np.ndarray:
        return np.sinh(np.arcsinh((error - self.loc) / self.scale) - self.skew)

    def _score_slope(self, error: np.ndarray) -> np.ndarray:
        return np.hypot(1, self._score(error)) / np.hypot(self.scale, error - self.loc)

    def _centred(self) -> "ErrorDistribution":
        errors, weights = self.quadrature
        return replace(self, loc=self.loc - float(weights @ errors))

    def _stretch(self, t: np.ndarray) -> np.ndarray:
        lower, upper = (_odd_map(self.t_knots, knots, t)[0] for knots in self._knots_by_side)
        return np.where(t < 0, lower, upper)

    def _undo_stretch(self, score: np.ndarray) -> np.ndarray:
        """The value of t at each `score`, and its derivative. Shape: (2, ...)."""
        lower, upper = (_odd_map(knots, self.t_knots, score) for knots in self._knots_by_side)
        return np.where(score < 0, lower, upper)

    @property
    def _knots_by_side(self) -> np.ndarray:
        return np.broadcast_to(self.score_knots, (2, len(self.t_knots)))

    def _with_gaussian_tails(self, errors: np.ndarray) -> "ErrorDistribution":
        """With tails that fall off like a Gaussian's beyond the largest of the `errors`.

        Through a curved link, a Student-t's tails would let errors that nobody has seen decide the label's mean.
        """
        start = -ndtri(0.5 / (len(errors) + 1))  # of n errors, the largest is the conformal quantile at n / (n + 1)
        normal = np.linspace(start, _NORMAL_NODES[-1] + 1, _TAIL_KNOTS)
        t = -stdtrit(self.df, ndtr(-normal))
        inner = self.t_knots < 0.999 * t[0]
        t_knots, score_knots = self.t_knots[inner], self.score_knots[:, inner]
        sizes = _SIDES * self._stretch(_SIDES * t[0])
        if inner.any():
            lowest = score_knots[:, -1] + _MIN_STRETCH * (sizes - score_knots[:, -1])
            sizes = np.clip(np.abs(self._score(errors)).max(), lowest, sizes)
        return replace(self, t_knots=np.r_[t_knots, t], score_knots=np.c_[score_knots, np.outer(sizes, normal / start)])

    def _calibrated(self, errors: np.ndarray, group: np.ndarray, weight: np.ndarray) -> "ErrorDistribution":
        """With a knot at the usual level, and at each other level that has enough errors on both sides of it."""
        count, scores = len(errors), self._score(errors)
        usual = min(USUAL_LEVEL, highest_level(count))
        knots = {usual: (stdtrit(self.df, (1 + usual) / 2), _conformal_ends(scores, group, weight, usual).clip(1e-9))}
        for levels in _INNER_LEVELS, _OUTER_LEVELS:
            last_level = usual
            for level in levels:
                if min(abs(level - last_level), 1 - level) * count > _MIN_ERRORS_BETWEEN - 0.01:
                    last_t, last_ends = knots[last_level]
                    t, ends = stdtrit(self.df, (1 + level) / 2), _conformal_ends(scores, group, weight, level)
                    nearest = last_ends + _MIN_STRETCH * (t - last_t) * last_ends / last_t
                    knots[level] = t, ends.clip(nearest) if level > usual else ends.clip(1e-9 * nearest, nearest)
                    last_level = level
        t_knots, score_knots = zip(*(knots[level] for level in sorted(knots)), strict=True)
        return replace(self, t_knots=np.array(t_knots), score_knots=np.column_stack(score_knots))


def _conformal_ends(scores: np.ndarray, group: np.ndarray, weight: np.ndarray, level: float) -> np.ndarray:
    """How far below and above 0 an interval must reach to hold a share `level` of new scores. Shape: (2,).

    The bulk of the errors decides their skew, and does not show a few labels that all jump the same way. So the ratio
    of the two ends follows the scores' own quantiles, the more closely the more scores lie beyond those.
    """
    shares = [(1 - level) / 2, 0.5, (1 + level) / 2]
    ends = np.diff(np.quantile(scores, shares, method="inverted_cdf", weights=weight))
    beyond = (1 - level) * weight.sum() ** 2 / np.square(weight).sum() / design_effect(scores, group)
    shrinkage = beyond / (beyond + _PRIOR_ERRORS_BEYOND)
    factors = (ends / ends.mean()) ** shrinkage if (ends > 0).all() else np.ones(2)
    return factors * conformal_quantile(np.abs(scores) / np.where(scores < 0, *factors), group, weight, level)


def conformal_quantile(sizes: np.ndarray, group: np.ndarray, weight: np.ndarray, level: float) -> float:
    """The weighted conformal quantile of `sizes`, in which each `group` counts once, whatever its number of rows.

    Without groups or weights it is the ⌈level · (n + 1)⌉-th smallest of n. In general, n is smaller where the rows of a
    group miss together, and where the weights are uneven.
    """
    group = np.unique(group, return_inverse=True)[1]
    group_sizes, order = np.bincount(group), sizes.argsort()
    cumulative = np.cumsum((weight / group_sizes[group])[order])

    def quantile(share: float) -> float:
        return sizes[order[(cumulative[:-1] / cumulative[-1] < share - 1e-9).sum()]]

    # The number of independent rows whose share of misses would vary as much as the groups' does.
    missed_shares = np.bincount(group, sizes > quantile(level)) / group_sizes
    independent = (len(group_sizes) - 1) * level * (1 - level) / max(missed_shares.var(), 1e-12)
    independent = np.clip(independent, len(group_sizes), len(sizes))
    unevenness = np.mean(weight**2) / weight.mean() ** 2
    return quantile(level * (1 + unevenness / independent))


def _posterior_mode(errors: np.ndarray, weight: np.ndarray, df: float, centred: bool) -> tuple[float, ...]:
    """−log posterior, df, loc, scale and skew at the mode, for these degrees of freedom."""
    log_normaliser = gammaln((df + 1) / 2) - gammaln(df / 2) - 0.5 * np.log(df)
    mean_per_skew = float(np.hypot(1, stdtrit(df, (np.arange(64) + 0.5) / 64)).mean())

    def parameters(values: np.ndarray) -> tuple[float, float, float]:
        scale, skew = np.exp(values[1]), values[2]
        return (-scale * np.sinh(skew) * mean_per_skew if centred else values[0]), scale, skew

    def loss(values: np.ndarray) -> float:
        loc, scale, skew = parameters(values)
        angle = np.arcsinh((errors - loc) / scale)
        t = np.sinh(angle - skew)
        log_jacobian = np.log(np.cosh(angle - skew) / np.cosh(angle) / scale)
        log_prob = log_normaliser - (df + 1) / 2 * np.log1p(t**2 / df) + log_jacobian
        return 0.5 * np.square(values / [_LOC_STD, _LOG_SCALE_STD, _SKEW_STD]).sum() - weight @ log_prob

    mode = minimize(loss, np.zeros(3), method="L-BFGS-B", bounds=[(-3, 3), (-7, 3), (-2, 2)])
    return float(mode.fun), df, *map(float, parameters(mode.x))


def _odd_map(knots: np.ndarray, values: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An odd, piecewise linear function through the knots and proportional beyond them, and its slope."""
    knots, values, size = np.r_[0, knots], np.r_[0, values], np.abs(x)
    slopes = np.r_[np.diff(values) / np.diff(knots), values[-1] / knots[-1]]
    mapped = np.where(size > knots[-1], size * slopes[-1], np.interp(size, knots, values))
    return np.sign(x) * mapped, slopes[knots[1:].searchsorted(size)]
