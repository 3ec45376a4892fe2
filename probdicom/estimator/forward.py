"""Forward validation: where the blanks come after the labels, later labels are predicted from earlier ones."""

import warnings
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from probdicom.blanks.familiar import Familiar
from probdicom.blanks.time import Rewind, clocks, stretches
from probdicom.consensus.label import drawn_beyond
from probdicom.estimator.held_out import Residuals
from probdicom.estimator.job import Job
from probdicom.estimator.model import Model
from probdicom.minimums import MIN_GROUPS

_ORIGINS = (0.5, 0.75, 1.0)  # a fit learns from the labels up to one, and predicts those up to the next
_LEAST_LABELS = 10


def validated_forward(model: Model, familiar: Familiar, job: Job, times: np.ndarray) -> Model:
    """`model`, calibrated on those predictions. A trend in time goes on only if it clearly helped them."""
    coordinates, labelled = familiar.coordinates, np.flatnonzero(job.labelled)
    known, when = coordinates(job.table.iloc[labelled]), times[labelled]
    timed = clocks(known, when)
    ahead, predictions = [], []
    for origin, end in pairwise(np.nanquantile(when, _ORIGINS)):
        past, rows = when <= origin, labelled[(when > origin) & (when <= end)]
        if past.sum() >= _LEAST_LABELS and len(np.unique(job.groups[past])) >= MIN_GROUPS and len(rows):
            then = Familiar.of(coordinates, known.take(past), job.targets[labelled[past]], known.take(past))
            earlier = job.with_labels(past).run_again()
            earlier = replace(earlier, familiar=then.reaching(timed, np.nanmax(known.z[:, timed], axis=0)))
            rewound = replace(earlier, rewind=Rewind.of(coordinates, known.take(past), timed))
            ahead.append(rows)
            predictions.append([earlier(job.table.iloc[rows]), rewound(job.table.iloc[rows])])

    rewind = Rewind.of(coordinates, known, timed)
    if sum(map(len, ahead)) < _LEAST_LABELS:
        message = "The blanks come after the labels, which are too few to show how the model does ahead."
        warnings.warn(message, stacklevel=4)
        return replace(model, rewind=rewind)

    rows, fold = np.concatenate(ahead), np.repeat(np.arange(len(ahead)), list(map(len, ahead)))
    group = stretches(times[rows]) if np.ptp(times[rows]) else np.arange(len(rows))
    limits, side = model.linked(job.measured.y[rows]), job.measured.side[rows]
    trended, flat = (
        Residuals(rows, group, fold, drawn_beyond(limits, side, mean, std), mean, std, model.residuals.leans)
        for mean, std in np.concatenate(predictions, 2)
    )
    units = model.views.units[1]
    gains = pd.Series(((flat.errors / units) ** 2 - (trended.errors / units) ** 2).mean(1)).groupby(group).mean()
    supported = gains.mean() > 2 * gains.sem()

    # As far ahead as was validated, a time is no reason for caution.
    last, origin = (np.nanquantile(known.z[:, timed], share, axis=0) for share in (1, _ORIGINS[-2]))
    model = replace(model, familiar=familiar.reaching(timed, 2 * last - origin), forward=True)
    return replace(model, as_blanks=trended) if supported else replace(model, as_blanks=flat, rewind=rewind)
