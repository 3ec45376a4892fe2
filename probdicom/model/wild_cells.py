"""Input cells that are probably mistyped: far outside their column's range, and contradicted by a correlated column.

A view that follows a trend would extrapolate such a cell to an absurd label. The model for a standardised cell z, given
the value x of the column that has the highest correlation ρ with it, is a mixture of two Student t distributions:

    z is right:  z ~ t(ρ x, √(1 − ρ²))        z is wild:  z ~ t(0, 1), whatever x is

Both have the same tails. So however far out z lies, it can only be found wild if ρ is high, and a column that nothing
else vouches for is always extrapolated.
"""

import numpy as np
from scipy.special import expit, logit
from scipy.stats import t

from probdicom.model.covariance import Covariance

_WILD_SHARE = 0.01  # the prior probability that a cell is wild
_DEGREES_OF_FREEDOM = 4
_STANDARD_ERRORS = 2  # by which a correlation is lowered, so that few labelled rows cannot give a high one by chance
_MAX_CORRELATION = 0.99  # the relation between two columns may bend a little outside the labelled range


def chance_of_wild(z: np.ndarray, column: np.ndarray, covariance: Covariance, labelled: int) -> np.ndarray:
    """For each row of `z`, the posterior probability that its cell in `column` is wild. Shape: (rows,).

    `z` is in the units of `Points.z`, and the `covariance` is that of so many `labelled` rows.
    """
    rows, loadings = np.arange(len(z)), covariance.axes.T * np.sqrt(covariance.variances)
    loadings = loadings / np.linalg.norm(loadings, axis=1, keepdims=True).clip(1e-12)
    correlations = np.where(np.isnan(z), 0, loadings[column] @ loadings.T)  # (rows, columns)
    correlations[rows, column] = 0
    partner = np.abs(correlations).argmax(1)
    observed = correlations[rows, partner]

    fisher = np.arctanh(np.abs(observed).clip(max=1 - 1e-12)) - _STANDARD_ERRORS / np.sqrt(max(labelled - 3, 1e-12))
    correlation = np.sign(observed) * np.tanh(fisher).clip(0, _MAX_CORRELATION)
    value, expected = z[rows, column], correlation * np.nan_to_num(z[rows, partner])
    if_right = t.logpdf(value, _DEGREES_OF_FREEDOM, expected, np.sqrt(1 - correlation**2))
    return expit(logit(_WILD_SHARE) + t.logpdf(value, _DEGREES_OF_FREEDOM) - if_right)
