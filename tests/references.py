"""Independent statements of the maths, for tests to compare against."""

import itertools
import math

import numpy as np
from scipy.integrate import quad


def equation_10(labelled, y, unlabelled, kappa_div, kappa_csc):
    """The paper's loss, term by term. Views have shape (rows, outputs, M), and y (rows, outputs)."""
    views = labelled.shape[-1]
    mean = labelled.sum(-1) / views
    loss = 0
    for m in range(views):
        loss = loss + ((labelled[..., m] - y) ** 2 - kappa_div * (labelled[..., m] - mean) ** 2).sum() / len(y)
    for m, k in itertools.combinations(range(views), 2):
        loss = loss + kappa_csc * ((unlabelled[..., m] - unlabelled[..., k]) ** 2).sum() / max(len(unlabelled), 1)
    return loss


def gaussian(value, loc, scale):
    return np.exp(-0.5 * ((value - loc) / scale) ** 2) / (scale * math.sqrt(math.tau))


def integrate(readings, scales, density=gaussian, power=0):
    """∫ f_c^power Π density(reading | f_c) df_c, by adaptive quadrature."""
    readings, scales = np.asarray(readings), np.asarray(scales)
    limits = readings.min() - 12 * scales.max(), readings.max() + 12 * scales.max()
    return quad(
        lambda f_c: f_c**power * density(readings, f_c, scales).prod(),
        *limits,
        points=readings,
        epsabs=0,
        epsrel=1e-11,
        limit=300,
    )[0]
