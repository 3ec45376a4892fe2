"""Two Bayesian peers that teach each other, and are not pushed apart."""

from methods import Fit, Task
from methods._peers import fit_peers


def fit(task: Task) -> Fit:
    return fit_peers(task, parameter_diversity=0)
