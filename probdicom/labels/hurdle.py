"""Labels that are often exactly at a bound: amounts that are mostly zero, shares that reach 100 %, and 0 or 1.

The views regress on all labels, so their consensus μ rises both with the chance of passing a bound and with the size
beyond it. Two small regressions on held-out values of μ then tell the two apart:

    logit P(y is at a bound) = a + b · logit(the chance that μ implies by itself)
    z | y is at no bound     ~ (1 − P) · μ + P · (α + β μ),   with a log deviation that is blended in the same way

Where the chance P of a mass is negligible, that is the consensus itself.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from probdicom.labels.gaussian import Gaussian
from probdicom.labels.likelihood import Likelihood, Mixture, MixtureModel
from probdicom.labels.link import Link
from probdicom.numerics import loc_and_scale

# The priors, as means and standard deviations. Latent values are in deviations of the labels between the masses.
_CHANCE_INTERCEPT_STD = 3.0
_CHANCE_SLOPE = 1.0, 1.0  # at 1, the chance is the one that μ implies
_SIZE_INTERCEPT_STD = 1.0
_SIZE_SLOPE = 0.0, 0.5  # where a mass is nearly certain, μ says little of the size
_LOG_SCALE_STD = 0.5
_POWER = 1.0, 0.3  # of `Size.power`; the consensus is surest at a mass, so its deviation may vary too much
_MIN_STD = 1e-3  # the regression is solved no more closely than this, even if the labels follow an exact formula
_LOGIT_SOFTNESS = 0.3  # as a share of the rarer outcome's frequency: nearer to 0 or 1 than this, μ is mostly noise
_USUAL_SHARE = 0.95  # of the held-out rows: their deviations are those for which the regressions were fitted
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


@dataclass(frozen=True)
class Hurdle(Gaussian):
    """A chance for each bound that labels reach, and otherwise a continuous label."""

    reached: tuple[float, ...] = ()  # those bounds
    inner_link: Link = Link()  # noqa: RUF009  # the same as `link` on the other labels, but never reaching a bound

    @property
    def name(self) -> str:
        return "hurdle"

    @property
    def masses(self) -> tuple[float, ...]:
        return self.reached

    @property
    def between_masses(self) -> Likelihood:
        return Gaussian(self.inner_link, self.bounds)

    def fit_mixture(self, mean: np.ndarray, std: np.ndarray, y: np.ndarray, weight: np.ndarray) -> MixtureModel:
        max_std = float(np.ptp(self.to_latent(y))) / 2 or np.inf
        chances, remaining, std = [], np.full(len(y), True), std.clip(max=max_std)
        for mass in self.masses:
            latent = float(self.to_latent(np.array(mass)))
            side = -1 if mass == self.bounds[0] else 1
            chances.append(Chance.fit(mean[remaining], self.to_latent(y[remaining]), weight[remaining], latent, side))
            remaining &= y != mass
        mass_chances = HurdleRegression(tuple(chances), Size.unfitted(len(chances)))(mean, std).chances
        inner = self.between_masses.to_latent(y[remaining])
        spread = float(np.abs(self.to_latent(y[:, None]) - inner.mean()).mean()) if remaining.any() else 1.0
        size = Size.fit(mass_chances[:, remaining], mean[remaining], std[remaining], inner, weight[remaining], spread)
        return HurdleRegression(tuple(chances), size, float(np.quantile(std, _USUAL_SHARE)), max_std)


@dataclass(frozen=True)
class Bernoulli(Hurdle):
    """Every label is at one bound or the other. For labels of 0 and 1, the predicted mean is the chance of a 1."""

    @property
    def name(self) -> str:
        return "bernoulli"

    def fit_mixture(self, mean: np.ndarray, std: np.ndarray, y: np.ndarray, weight: np.ndarray) -> MixtureModel:
        lowest = Chance.fit(mean, y, weight, self.bounds[0], side=-1)
        otherwise_certain = Chance(self.bounds[1], -1.0, 1.0, intercept=np.inf, slope=0.0)
        return HurdleRegression((lowest, otherwise_certain), Size.unfitted(2))


@dataclass(frozen=True)
class Chance:
    """A logistic regression of whether a label lies at one mass, on the consensus."""

    latent: float  # of the mass
    distance: float  # from there to the mean of the other labels; if these lie above it, it is positive
    softness: float
    intercept: float
    slope: float

    @classmethod
    def fit(cls, mean: np.ndarray, z: np.ndarray, weight: np.ndarray, latent: float, side: int) -> "Chance":
        """`z` holds the labels' latent values, and `side` is −1 for a mass at the lower bound."""
        at_mass = z == latent
        share = (weight @ at_mass + 0.5) / (weight.sum() + 1)
        distance = float(np.average(z[~at_mass], weights=weight[~at_mass]) - latent) if not at_mass.all() else -side
        softness = _LOGIT_SOFTNESS * min(share, 1 - share)
        logits = cls(latent, distance, softness, 0.0, 1.0).log_odds(mean)
        centre, signs = np.average(logits, weights=weight) if len(z) else 0.0, np.where(at_mass, 1, -1)
        design = np.c_[np.ones(len(z)), logits - centre]
        prior_mean = np.array([np.log(share / (1 - share)), _CHANCE_SLOPE[0]])
        prior_std = np.array([_CHANCE_INTERCEPT_STD, _CHANCE_SLOPE[1]])

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            margins, deviations = signs * (design @ values), (values - prior_mean) / prior_std
            gradient = deviations / prior_std - (weight * signs * expit(-margins)) @ design
            return 0.5 * deviations @ deviations - weight @ log_expit(margins), gradient

        intercept, slope = minimize(loss, prior_mean, jac=True, bounds=[(None, None), (0, None)]).x
        return cls(latent, distance, softness, float(intercept - slope * centre), float(slope))

    def log_odds(self, mean: np.ndarray) -> np.ndarray:
        """If all other labels were of the same size, μ would lie a share P(no mass) of the way from the mass to them.

        That share may fall outside 0 to 1, so its logit is taken with an inverse hyperbolic sine for the logarithm.
        """
        share = (mean - self.latent) / self.distance
        soft_logit = np.arcsinh((1 - share) / self.softness) - np.arcsinh(share / self.softness)
        return self.intercept + self.slope * soft_logit


@dataclass(frozen=True)
class Size:
    """The latent value of a label that is at no mass. Arrays have an entry for each mass."""

    loc: float  # of the labels between the masses, like the next
    scale: float
    intercepts: np.ndarray  # α, in those units
    slopes: np.ndarray  # β
    log_scales: np.ndarray  # the log deviation where that mass is nearly certain
    power: float = 1.0  # where no mass is likely, the label's deviation is the consensus's to this power

    @classmethod
    def unfitted(cls, masses: int) -> "Size":
        return cls(0.0, 1.0, *np.zeros((3, masses)))

    @classmethod
    def fit(
        cls, chances: np.ndarray, mean: np.ndarray, std: np.ndarray, z: np.ndarray, weight: np.ndarray, spread: float
    ) -> "Size":
        """The posterior mode, given the labels between the masses. Half of `spread` counts as one more deviation."""
        if not len(z):
            return cls.unfitted(len(chances))
        loc, scale = map(float, loc_and_scale(z, weight))
        scale = float(np.hypot(scale * np.sqrt(len(z) - 1) if np.ptp(z) else 0, spread / 2) / np.sqrt(len(z)))
        prior_mean = np.r_[np.repeat([0.0, _SIZE_SLOPE[0], 0.0], len(chances)), _POWER[0]]
        prior_std = np.r_[np.repeat([_SIZE_INTERCEPT_STD, _SIZE_SLOPE[1], _LOG_SCALE_STD], len(chances)), _POWER[1]]

        def size_at(values: np.ndarray) -> Size:
            intercepts, slopes, log_scales = values[:-1].reshape(3, -1)
            return cls(loc, scale, intercepts, slopes, log_scales, float(values[-1]))

        def loss(values: np.ndarray) -> float:
            predicted, deviation = size_at(values)(chances, mean, std)
            misfit = 0.5 * ((z - predicted) / deviation) ** 2 + np.log(deviation / scale)
            return weight @ misfit + 0.5 * np.square((values - prior_mean) / prior_std).sum()

        return size_at(minimize(loss, prior_mean, method="L-BFGS-B").x)

    def __call__(self, chances: np.ndarray, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation of each row's latent value, given the `chances` of its masses."""
        rest, mean = (1 - chances.sum(0)).clip(0), (mean - self.loc) / self.scale
        blended = rest * mean + self.intercepts @ chances + (self.slopes @ chances) * mean
        log_scale = rest * self.power * np.log((std / self.scale).clip(_MIN_STD)) + self.log_scales @ chances
        return self.loc + self.scale * blended, self.scale * np.exp(log_scale)


@dataclass(frozen=True)
class HurdleRegression:
    """The `MixtureModel` of a hurdle. Each of the `chances` is of its mass, given that the earlier ones were passed."""

    chances: tuple[Chance, ...]
    size: Size
    usual_std: float = np.inf  # any more variance than this, as from a missing input, is uncertainty about μ itself
    max_std: float = np.inf  # half of the labels' range, which no distribution within that range exceeds

    def __call__(self, mean: np.ndarray, std: np.ndarray) -> Mixture:
        std = std.clip(max=self.max_std)
        chances, loc, scale = self._given_mean(mean, std.clip(max=self.usual_std))
        if (rows := std > self.usual_std).any():
            mean_std = np.sqrt(std[rows] ** 2 - self.usual_std**2)
            chances[:, rows], loc[rows], scale[rows] = self._averaged_over_mean(mean[rows], mean_std)
        return Mixture(chances, loc, scale)

    def _averaged_over_mean(self, mean: np.ndarray, mean_std: np.ndarray) -> Mixture:
        """The chances, and the size's two moments, by Gauss–Hermite quadrature over μ ~ N(mean, mean_std²)."""
        usual, weights = np.full(len(mean), self.usual_std), _WEIGHTS / _WEIGHTS.sum()
        at_nodes = [self._given_mean(mean + node * mean_std, usual) for node in _NODES]
        chances, locs, scales = map(np.stack, zip(*at_nodes, strict=True))  # each has the nodes first
        shares = weights[:, None] * (1 - chances.sum(1)).clip(1e-12)  # of the labels at no mass
        loc = np.average(locs, 0, shares)
        return Mixture(
            np.average(chances, 0, weights), loc, np.sqrt(np.average(scales**2 + (locs - loc) ** 2, 0, shares))
        )

    def _given_mean(self, mean: np.ndarray, std: np.ndarray) -> Mixture:
        chances, remaining = np.empty((len(self.chances), len(mean))), np.ones(len(mean))
        for index, chance in enumerate(self.chances):
            chances[index] = remaining * expit(chance.log_odds(mean))
            remaining = remaining - chances[index]
        return Mixture(chances, *self.size(chances, mean, std))
