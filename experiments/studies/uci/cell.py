"""One cell of `uci.py`: a method fitted on one split, and scored on that split's test rows."""

import time
from collections.abc import Sequence
from typing import Any

import methods
import numpy as np
import torch
from methods import Fit, Protocol, Task
from sklearn.metrics import root_mean_squared_error as rmse
from torch.distributions import AffineTransform, Normal, TransformedDistribution

from probdicom import DiCoMRegressor
from probdicom.consensus import Prior
from probdicom.consensus.potentials import is_gaussian
from probdicom.training.scope import resolve_device
from probdicom.views.neural.preparation import prepare
from studies.scoring import own_scores
from studies.uci import dicom
from studies.uci.brought import OwnPrior, OwnTable
from studies.uci.data import load_split

VALIDATION_FRACTION = 0.1
DEFAULT = "auto"  # the estimator as it comes, whatever the protocol
JOINT = "kappa-ablations"  # the cell that fits all of `dicom.KAPPA_ABLATIONS`


def cell_of(method: str) -> str:
    """The cell that fits `method`. An unknown name raises ValueError."""
    if method in dicom.KAPPA_ABLATIONS and method.startswith("ablation"):
        return JOINT
    if method not in (DEFAULT, *methods.names()):
        dicom.parse(method)
    return method


def takes_a_prior(method: str) -> bool:
    return cell_of(method) != JOINT and method not in methods.names()


def run(
    dataset: str,
    method: str,
    labels: int,
    seed: int,
    protocol: Protocol,
    device: str,
    verbose: bool,
    priors: Sequence[OwnPrior] = (),
    table: OwnTable | None = None,
    fingerprint: str = "",
) -> dict[str, Any]:
    """`method` may end in "+" and the name of one of `priors`. The `fingerprint` only tells saved cells apart."""
    name, _, prior_name = method.partition("+")
    prior = next((own.load() for own in priors if own.name == prior_name), None)
    own = table is not None and dataset == table.name
    data = table.split(labels, seed, encoded=name != DEFAULT) if table and own else load_split(dataset, labels, seed)
    start = time.process_time()  # which other cells on the same cores disturb less than the clock
    if name == DEFAULT:
        model = DiCoMRegressor(prior=prior, random_state=seed, device=device, verbose=verbose)
        label = model.fit(data.X_train, data.y_train).predictive(data.X_test)
        result = {"rmse": rmse(data.y_test, label.mean)} | own_scores(data.y_test, label)
        return {"fits": {method: result | {"seconds": time.process_time() - start}}}

    prior, random = prior or Prior(), np.random.RandomState(seed)
    robust = not is_gaussian(prior.label_potential)  # as the estimator has it
    rows, validation, scaling, training_seed, _ = prepare(
        data.X_train, data.y_train[:, None], VALIDATION_FRACTION, random, resolve_device(device), robust=robust
    )
    task = Task(rows, validation, training_seed, protocol, verbose)
    x_test, units = scaling.inputs(data.X_test), AffineTransform(scaling.y_loc.item(), scaling.y_scale.item())

    def scored(fit: Fit) -> dict[str, Any]:
        mean = torch.as_tensor(fit.predict(x_test)).double()
        if mean.shape != data.y_test.shape or not mean.isfinite().all():
            raise ValueError(f"{method} must predict one finite value per row; it gave shape {tuple(mean.shape)}.")
        if fit.label:
            label = fit.label(x_test)
        else:
            label = Normal(mean, torch.as_tensor(fit.spread(x_test) if fit.spread else _residual_spread(fit, task)))
        search = {column: np.asarray(values).tolist() for column, values in fit.search.items()}
        scores = own_scores(data.y_test, TransformedDistribution(label, units))
        return {"rmse": rmse(data.y_test, units(mean)), "search": search} | scores

    if method == JOINT:
        return {"fits": {name: scored(fit) for name, fit in dicom.fit_kappa_ablations(task).items()}}
    result = scored(methods.fit(name, task) if name in methods.names() else dicom.fit(name, task, prior))
    return {"fits": {method: result | {"seconds": time.process_time() - start}}}


def _residual_spread(fit: Fit, task: Task) -> float:
    """As the estimator has it: a scale known from n residuals has n / (n − 2) times their variance."""
    rows = len(task.validation.x)
    return float(torch.sqrt(task.validation_loss(fit.predict(task.validation.x.cpu())) * rows / (rows - 2)))
