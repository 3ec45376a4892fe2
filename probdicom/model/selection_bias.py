"""Labels that were chosen for their likely values, as a search for the best rows chooses them.

Such labels crowd into a few places, and differ from a random sample in three ways:

- They look like the clusters that `matching.py` holds out whole. But that would leave the views none of the best rows
  to learn from, and the held-out errors would be far larger than those on the unlabelled rows. So `fit.py` keeps the
  folds random if enough labels lie outside the crowds.
- The classifier with which `shift.py` estimates the density ratio may miss the crowds, which are small and may show
  only in embedded columns. `nearest_neighbour_ratio` then gives the weights of the held-out errors.
- A search for high values goes on to label the neighbours of a high label, but not those of a low one. That biases the
  held-out errors (label minus prediction) downward, however they are weighted. A negative mean error may be this bias,
  or may show that the views really predict too high. `estimate` allows for either.
"""

import numpy as np
import pandas as pd

from probdicom.model.distances import InputDistance, kernel_distance
from probdicom.model.latent import LatentModel
from probdicom.model.residuals import Residuals
from probdicom.model.shift import effective_sample_size
from probdicom.numerics import loc_and_scale, root_mean_square

_MIN_ROWS, _MAX_ROWS = 15, 400  # how many unlabelled rows are needed, and used, to find their mean prediction
# The gap between that mean and the labels' mean must exceed both of the next two. With very many labels, even a slight
# bias of the views would exceed the first.
_CLEAR_GAP = 3  # in standard errors
_MIN_GAP = 0.3  # in standard deviations of the labels
# This share of the held-out mean squared error is added to the variance of the predictions. Otherwise a model that
# predicts a constant would have a standard error of 0.
_MODEL_ERROR_SHARE = 0.1
_NEIGHBOURS = 3  # labels that share each unlabelled row; a single one would make the weights noisier
_CHUNK_ROWS = 500


def were_selected(model: LatentModel, residuals: Residuals, group: np.ndarray, unlabelled: pd.DataFrame) -> bool:
    """Whether the held-out labels are clearly higher, or lower, than the `unlabelled` rows are predicted to be.

    This is a z test of the two means. Its standard error comes from the variance of the predictions, and not that of
    the labels, because a model shares the mean noise of the labels that it was fitted to. `group` numbers each
    held-out label's group, and the labels of one group count as one observation.
    """
    if len(unlabelled) < _MIN_ROWS:
        return False
    predicted = model.predict(unlabelled.iloc[:: 1 + len(unlabelled) // _MAX_ROWS]).mean
    labels_mean, labels_std = loc_and_scale(residuals.observed)
    std = np.hypot(root_mean_square(predicted - predicted.mean()), np.sqrt(_MODEL_ERROR_SHARE) * residuals.rmse)
    standard_error = std * np.sqrt(1 / effective_sample_size(np.bincount(group)) + 1 / len(predicted))
    return bool(abs(labels_mean - predicted.mean()) > max(_CLEAR_GAP * standard_error, _MIN_GAP * labels_std))


def nearest_neighbour_ratio(model: LatentModel, labelled: pd.DataFrame, unlabelled: pd.DataFrame) -> np.ndarray:
    """For each `labelled` row, how many `unlabelled` ones have it among their nearest labels, scaled to mean 1.

    That estimates the density ratio p(row | unlabelled) / p(row | labelled). Each count starts at 1, so that no label
    gets a weight of 0.
    """
    distance = kernel_distance(model, labelled) or InputDistance.of(model.schema.points(labelled))
    counts = np.ones(len(labelled))
    for start in range(0, len(unlabelled), _CHUNK_ROWS):
        distances = distance(model.schema, unlabelled.iloc[start : start + _CHUNK_ROWS])
        last = np.partition(distances, _NEIGHBOURS - 1, axis=1)[:, _NEIGHBOURS - 1, None]
        is_near = distances <= last  # labels that tie, as on a grid, share the row
        counts += _NEIGHBOURS * (is_near / is_near.sum(1, keepdims=True)).sum(0)
    return counts / counts.mean()
