"""The default method's views, by name."""

from collections.abc import Callable
from functools import partial

from probdicom.views.tabular.boosting import fit_boosting
from probdicom.views.tabular.gaussian_process import fit_gaussian_process
from probdicom.views.tabular.kernel import FULL_PRIOR, PLAIN_PRIOR
from probdicom.views.tabular.linear import fit_linear
from probdicom.views.tabular.networks import fit_networks
from probdicom.views.tabular.training_set import Fitted, TrainingSet
from probdicom.views.tabular.trees import fit_forest

BUILT_IN: dict[str, Callable[[TrainingSet], Fitted]] = {
    "Gaussian process": partial(fit_gaussian_process, prior=FULL_PRIOR, steps=26, screened=False, warped=False),
    "screened Gaussian process": partial(
        fit_gaussian_process, prior=PLAIN_PRIOR, steps=20, screened=True, warped=False
    ),
    "warped Gaussian process": partial(
        fit_gaussian_process, prior=PLAIN_PRIOR | {"relevance_by_input": 0.6}, steps=20, screened=True, warped=True
    ),
    "extra trees": fit_forest,
    "boosted trees": fit_boosting,
    "networks": fit_networks,
    "linear model": fit_linear,
}
