"""DiCoM's variants as methods of `uci.py`: the steps of `DiCoMRegressor.fit`, on a task that is already prepared."""

import copy
from functools import cache
from typing import Any

import torch
from methods import Fit, Task
from torch import Tensor, nn

from probdicom.consensus import Prior
from probdicom.consensus.tempering import TemperedConsensus
from probdicom.estimator.predictor import Predictor
from probdicom.training.compiled import CompiledGradients
from probdicom.training.runs import keep_runs
from probdicom.training.trainer import DivergenceError, Gradients, Outcome, backpropagate
from probdicom.views.neural.methods import Method, parse_method
from probdicom.views.neural.search import KL_WEIGHT, Search, kappa_grid, search_table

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


def parse(name: str) -> tuple[Method, dict[str, Any]]:
    """The views for a name in --methods, and the weights of any diversity between them."""
    if name == "ablation-1":
        return parse_method("dicom-n-2", augment=torch.clone), {}
    stem, _, suffix = name.rpartition("-")
    if suffix in DIVERSITIES and stem.startswith("bayes") and parse_method(stem).n_views > 1:
        return parse_method(stem), DIVERSITIES[suffix]
    return parse_method(name), {}


def fit(name: str, task: Task) -> Fit:
    return _best(task, *_train(name, task.protocol.kappas, task))


def fit_kappa_ablations(task: Task) -> dict[str, Fit]:
    if not len(task.rows.unlabelled):
        raise ValueError("The ablations of κ need unlabelled rows, and this budget labels them all.")
    views, grid, outcome = _train("dicom-n-2", (0.0, *task.protocol.kappas), task)
    fits = {}
    for name, terms in KAPPA_ABLATIONS.items():
        own = ((grid > 0) == torch.tensor(terms)).all(1)
        part = copy.deepcopy(views)
        keep_runs(part, own)
        fits[name] = _best(task, part, grid[own], Outcome(*(column[own] for column in outcome)))
    return fits


def _train(name: str, kappas: tuple[float, ...], task: Task) -> tuple[nn.Module, Tensor, Outcome]:
    (method, diversity), protocol = parse(name), task.protocol
    rows = task.rows if method.n_views > 1 else task.rows._replace(unlabelled=task.rows.unlabelled[:0])
    grid = kappa_grid(kappas, kappas, method.n_views, len(rows.unlabelled))
    search = Search(
        method=method,
        consensus=TemperedConsensus(),
        learning_rate=protocol.learning_rate,
        batch_size=protocol.batch_size,
        max_epochs=protocol.max_epochs,
        patience=protocol.patience,
        seed=task.seed,
        kl_weight=KL_WEIGHT,
        verbose=task.verbose,
        gradients=_compiled(method) if protocol.compile and not method.bayesian else backpropagate,
        **diversity,
    )
    views, outcome = search.train(grid, rows, task.validation)
    return views, grid, outcome


def _best(task: Task, views: nn.Module, grid: Tensor, outcome: Outcome) -> Fit:
    if outcome.score.isinf().all():
        raise DivergenceError(outcome)
    keep_runs(views, outcome.score.argmin()[None])
    predictor = Predictor.calibrated(views, Prior(), task.validation, task.seed, task.verbose)
    search = search_table({"kappa_div": grid[:, 0], "kappa_csc": grid[:, 1]}, outcome)
    return Fit(lambda x: predictor(x)[0][:, 0], search, lambda x: predictor(x)[1][:, 0])


@cache
def _compiled(_method: Method) -> Gradients:
    """One for each method, so that a process compiles it once for all its cells."""
    return CompiledGradients()
