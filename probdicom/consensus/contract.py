"""What a prior must keep to, checked on a few draws before any training is spent on it."""

from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import Normal, constraints

from probdicom.consensus.conditionals import check_correlated
from probdicom.consensus.potentials import Potential, is_gaussian, moment, settle
from probdicom.consensus.priors import Assumptions, Prior


def check_draw(prior: Prior, trace: Any) -> None:
    """`trace` is one of `prior.assumptions`."""
    name = type(prior).__name__
    assumed: Assumptions = trace.nodes["_RETURN"]["value"]
    if trace.param_nodes:
        raise ValueError(f"{name} has the parameter {trace.param_nodes[0]!r}. Give it a prior, with pyro.sample.")
    if discrete := [site for site in trace.stochastic_nodes if _is_discrete(trace.nodes[site]["fn"])]:
        raise ValueError(f"{name} samples {discrete[0]!r} from a discrete distribution. Its sites must be continuous.")
    if (assumed["scales"] <= 0).any() or (assumed["y_scale"] < 0).any():
        raise ValueError(f"{name}.scales must return positive scales, whatever it draws.")
    if not (is_gaussian(prior.label_potential) or assumed["y_scale"].all()):
        raise ValueError(f"{name}.scales must return a positive y_scale, since the label's potential is not Gaussian.")
    if assumed["loadings"] is not None:
        check_correlated(prior.view_potential)


def check_potentials(prior: Prior, n_views: int = 1) -> None:
    """The part of the contract that needs no inputs."""
    scales = torch.full((n_views,), 0.7, device="cpu")
    f_c = torch.tensor([-1.5, 2.0], device="cpu")[:, None].expand(-1, len(scales))
    unvalidated = pyro.settings.context(validate_distributions_pyro=False, validate_distributions_torch=False)
    with torch.random.fork_rng([]), torch.device("cpu"), pyro.get_param_store().scope(), unvalidated:
        if not is_gaussian(prior.view_potential):
            _check(prior.view_potential, "view_potential", f_c, scales)
        if not is_gaussian(prior.label_potential):
            _check(prior.label_potential, "label_potential", f_c[:, 0], scales[0])


def _check(potential: Potential, name: str, f_c: Tensor, scale: Tensor) -> None:
    try:
        one: Any = poutine.trace(potential).get_trace(f_c[0], scale)
        both: Any = poutine.trace(potential).get_trace(f_c, 2 * scale.expand_as(f_c))
        reading = both.nodes["_RETURN"]["value"]
        support = reading.support
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a function (f_c, scale) -> distribution of real readings: {error}") from error
    if support is not constraints.real:
        kind = "discrete" if support.is_discrete else "bounded"
        raise ValueError(
            f"{name} gives a {type(reading).__name__}, whose values are {kind}. "
            "A potential must cover the whole real line, since targets are standardised. Transform the target instead, "
            "as with a logarithm."
        )
    for site in one.stochastic_nodes:
        first, second = (trace.nodes[site]["fn"].log_prob(one.nodes[site]["value"]) for trace in (one, both))
        if not torch.equal(first, second):
            raise ValueError(
                f"{name} samples {site!r} anew for each reading. Only sites that all rows share can be inferred: "
                "integrate it out, as a Student-t does a random scale."
            )

    is_label = name == "label_potential"
    view, label = settle(Normal if is_label else potential, potential if is_label else Normal, scale, centre=True)
    reading = (label if is_label else view)(f_c, scale)
    if torch.allclose(reading.log_prob(f_c + 1), reading.log_prob(f_c - 1), atol=1e-4):
        return
    if not is_label:
        raise ValueError("view_potential must be symmetric about f_c. Only the label's may be lopsided.")
    if not torch.allclose(moment(reading, "mean", f_c), f_c, atol=1e-4):
        raise ValueError(
            "A lopsided label_potential must have a mean, and must move with f_c as Gumbel(f_c, scale) does."
        )


def _is_discrete(distribution: Any) -> bool:
    return getattr(getattr(distribution, "support", None), "is_discrete", False)
