"""Logarithms of skewed inputs, for a label that is itself modelled on a logarithmic scale.

A straight line from a skewed input to the logarithm of the label is exponential growth. In that input's long tail, it
predicts many times the largest label. A line between the two logarithms is a power law, which is far more common.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.stats import skew

from probdicom.numerics import loc_and_scale

_MIN_SKEWNESS = 0.5
_MIN_DISTINCT = 10  # values; the views need no help with fewer
_WINSORISED_SHARE = 0.005  # at each end, so that one wild cell does not pass for a skew
_WIDTHS = np.geomspace(0.01, 3, 12)[:, None]  # in deviations: from a plain logarithm to nearly a line


@dataclass(frozen=True)
class Logarithms:
    """Maps some columns of a matrix by x → ±log(1 + |x − edge| / width), with the sign of x − edge."""

    columns: np.ndarray = field(default_factory=partial(np.empty, 0, np.int64))
    edges: np.ndarray = field(default_factory=partial(np.empty, 0))  # each one's short-tailed end
    widths: np.ndarray = field(default_factory=partial(np.empty, 0))

    @classmethod
    def fit(cls, X: np.ndarray) -> "Logarithms":
        """For each skewed column of `X`, the width that leaves the least skew."""
        found = []
        for column, values in enumerate(X.T):
            low, high = np.quantile(values, [_WINSORISED_SHARE, 1 - _WINSORISED_SHARE], method="nearest")
            values = values.clip(low, high)
            if len(np.unique(values)) <= _MIN_DISTINCT:
                continue
            loc, scale = loc_and_scale(values)
            if abs(skewness := skew((values - loc) / scale)) > _MIN_SKEWNESS:
                edge, widths = low if skewness > 0 else high, _WIDTHS * scale
                remaining = skew(np.log1p(np.abs(values - edge) / widths), axis=1)
                found.append((column, edge, widths[np.abs(remaining).argmin(), 0]))
        return cls(*map(np.array, zip(*found, strict=True)))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        if not len(self.columns):
            return X
        X, distances = X.astype(float), X[:, self.columns] - self.edges
        X[:, self.columns] = np.sign(distances) * (np.log(np.abs(distances) + self.widths) - np.log(self.widths))
        return X
