"""DiCoM's variants as methods of `uci.py`: the estimator's search and consensus, on a task that is already prepared."""

import copy
from functools import cache
from typing import Any

import numpy as np
import torch
from methods import Fit, Task
from torch import Tensor

from probdicom.consensus import Prior
from probdicom.estimator.joining import Consensus
from probdicom.training.compiled import CompiledGradients
from probdicom.training.runs import keep_runs
from probdicom.training.trainer import Gradients, Outcome, backpropagate
from probdicom.views.neural.architectures import Architecture, parse_architecture
from probdicom.views.neural.method import read
from probdicom.views.neural.search import Chosen, Search

# Suffixes of the Bayesian methods, with the weights of the mutual-learning paper.
DIVERSITIES = {
    "param": {"parameter_diversity": 1.0},
    "feature": {"feature_diversity": 2.0},
    "full": {"parameter_diversity": 1.0, "feature_diversity": 2.0},
}
# Whether each has diversity and consistency. They are parts of one grid with a zero on each axis, trained at once.
KAPPA_ABLATIONS = {
    "dicom-n-2": (True, True),
    "ablation-2": (False, True),
    "ablation-3": (True, False),
    "ablation-2-3": (False, False),
}


def parse(name: str) -> tuple[Architecture, dict[str, Any]]:
    """The views for a name in --methods, and the weights of any diversity between them."""
    if name == "ablation-1":
        return parse_architecture("dicom-n-2", augment=torch.clone), {}
    stem, _, suffix = name.rpartition("-")
    if suffix in DIVERSITIES and stem.startswith("bayes") and parse_architecture(stem).n_views > 1:
        return parse_architecture(stem), DIVERSITIES[suffix]
    return parse_architecture(name), {}


def fit(name: str, task: Task, prior: Prior) -> Fit:
    kappas = task.protocol.kappas
    return _joined(_search(name, task, prior).fit(kappas, kappas, task.rows, task.validation, task.seed), task, prior)


def fit_kappa_ablations(task: Task) -> dict[str, Fit]:
    if not len(task.rows.unlabelled):
        raise ValueError("The ablations of κ need unlabelled rows, and this budget labels them all.")
    search, kappas = _search("dicom-n-2", task, Prior()), (0.0, *task.protocol.kappas)
    grid = search.grid(kappas, kappas, task.rows)
    networks, outcome = search.train(grid, task.rows, task.validation, task.seed)
    fits = {}
    for name, terms in KAPPA_ABLATIONS.items():
        own, part = ((grid > 0) == torch.tensor(terms)).all(1), copy.deepcopy(networks)
        keep_runs(part, own)
        fits[name] = _joined(
            Chosen.among(part, Outcome(*(column[own] for column in outcome)), grid[own]), task, Prior()
        )
    return fits


def _search(name: str, task: Task, prior: Prior) -> Search:
    (architecture, diversity), protocol = parse(name), task.protocol
    compiled = protocol.compile and not architecture.bayesian and prior == Prior()
    gradients = _compiled(architecture) if compiled else backpropagate
    budget = protocol.learning_rate, protocol.batch_size, protocol.max_epochs, protocol.patience
    return Search(architecture, prior, *budget, verbose=task.verbose, gradients=gradients, **diversity)


def _joined(chosen: Chosen, task: Task, prior: Prior) -> Fit:
    def readings(x: Tensor) -> Any:
        return read(chosen.networks, x.cpu(), task.seed).of_target(0)

    y = task.validation.y[:, 0].double().cpu().numpy()
    label, _ = Consensus.fit(prior, readings(task.validation.x), y, np.arange(len(y)) % 5)
    return Fit(lambda x: label(readings(x)).mean, chosen.runs, label=lambda x: label(readings(x)).distribution)


@cache
def _compiled(_architecture: Architecture) -> Gradients:
    """One for each method, so that a process compiles it once for all its cells."""
    return CompiledGradients()
