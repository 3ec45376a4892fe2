"""Two Bayesian peers, whose posteriors are pushed apart by their KL divergence."""

from methods import Fit, Task
from methods._peers import fit_peers


def fit(task: Task) -> Fit:
    return fit_peers(task, parameter_distance="kl")
