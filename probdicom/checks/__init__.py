"""Check a derivation, or a prior of your own, by sampling."""

from probdicom.checks._arviz import plot_densities, plot_ranks, to_arviz
from probdicom.checks._calibration import calibration
from probdicom.checks._closed_forms import conditional, marginal
from probdicom.checks._nuts import nuts
from probdicom.checks._report import Check, Report

__all__ = [
    "Check",
    "Report",
    "calibration",
    "conditional",
    "marginal",
    "nuts",
    "plot_densities",
    "plot_ranks",
    "to_arviz",
]
