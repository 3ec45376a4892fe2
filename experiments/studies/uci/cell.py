"""One cell of `uci.py`: a method fitted on one split, and scored on that split's test rows."""

import time
from typing import Any

import methods
import numpy as np
import torch
from methods import Fit, Protocol, Task

from probdicom import DiCoMRegressor
from probdicom.training.scope import resolve_device
from probdicom.views.neural.preparation import prepare
from studies.scoring import fit_and_score, scores
from studies.uci import dicom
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


def run(
    dataset: str, method: str, labels: int, seed: int, protocol: Protocol, device: str, verbose: bool
) -> dict[str, Any]:
    data = load_split(dataset, labels, seed)
    if method == DEFAULT:
        model = DiCoMRegressor(random_state=seed, device=device, verbose=verbose)
        return {"fits": {method: fit_and_score(model, data)}}
    rows, validation, scaling, training_seed, _ = prepare(
        data.X_train, data.y_train[:, None], VALIDATION_FRACTION, np.random.RandomState(seed), resolve_device(device)
    )
    task = Task(rows, validation, training_seed, protocol, verbose)
    x_test = scaling.inputs(data.X_test)

    def scored(fit: Fit) -> dict[str, Any]:
        mean = np.asarray(fit.predict(x_test)) * scaling.y_scale + scaling.y_loc
        std = np.asarray(fit.spread(x_test) if fit.spread else _residual_spread(fit, task)) * scaling.y_scale
        if mean.shape != data.y_test.shape or not np.isfinite(mean).all():
            raise ValueError(f"{method} must predict one finite value per row; it gave shape {mean.shape}.")
        search = {column: np.asarray(values).tolist() for column, values in fit.search.items()}
        return scores(data.y_test, mean, std) | {"search": search}

    start = time.process_time()  # which other cells on the same cores disturb less than the clock
    if method == JOINT:
        return {"fits": {name: scored(fit) for name, fit in dicom.fit_kappa_ablations(task).items()}}
    result = scored((methods.fit if method in methods.names() else dicom.fit)(method, task))
    return {"fits": {method: result | {"seconds": time.process_time() - start}}}


def _residual_spread(fit: Fit, task: Task) -> float:
    """As the estimator has it: a scale known from n residuals has n / (n − 2) times their variance."""
    rows = len(task.validation.x)
    return float(torch.sqrt(task.validation_loss(fit.predict(task.validation.x.cpu())) * rows / (rows - 2)))
