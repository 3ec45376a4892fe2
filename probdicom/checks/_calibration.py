"""Simulation-based calibration: a truth drawn from the prior has a uniform rank in its own posterior.

Each posterior is importance-sampled from a pool of prior draws that the truth has joined. Given the data,
the chance that a member is the truth is its normalised weight, so the weighted rank is exactly uniform for
a pool of any size and any prior. A small pool costs power, and does not bias the ranks.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from probdicom import consensus
from probdicom.checks._densities import effective_size, log_density
from probdicom.checks._report import Check, Report
from probdicom.consensus import Prior
from probdicom.consensus.potentials import Settled, is_gaussian
from probdicom.training.scope import isolated_pyro, seeded

LogMarginal = Callable[..., Tensor]

_MIN_EFFECTIVE_DRAWS = 5  # where the truth takes all the weight, its rank is uniform whatever the claim


@torch.no_grad()
def calibration(
    prior: Prior,
    claim: LogMarginal | None = None,
    *,
    n_views: int = 3,
    x: Tensor | None = None,
    missing: float = 0.0,
    replicates: int = 300,
    draws: int = 3000,
    seed: int = 0,
) -> Report:
    """Check that the posterior of the prior's sites and of `f_c` is calibrated on data simulated from `prior`.

    A data set has the rows of `x` (rows, inputs), by default four random ones of one input, and the first
    half are labelled. Each view but one is `missing` from a row with that probability. With Gaussian potentials
    the prior's sites are inferred through `claim(views, scales)`, by default `consensus.log_marginal`, which gets any
    `biases` and `loadings` by name; with others, through the explicit model and its guide.
    The report's draws are the ranks, in [0, 1].
    """
    if is_gaussian(prior.view_potential) and is_gaussian(prior.label_potential):
        claim = claim or consensus.log_marginal
    elif claim is not None:
        raise ValueError("A claimed log marginal needs Gaussian potentials; others run through the explicit model.")
    if x is not None and (x.ndim != 2 or len(x) < 2):
        raise ValueError(f"x must be (rows, inputs), with two rows or more; got {tuple(x.shape)}.")
    if n_views < 1 or replicates < 30 or draws < replicates:
        raise ValueError(f"Expected n_views >= 1 and draws >= replicates >= 30; got {n_views}, {draws}, {replicates}.")
    if not 0 <= missing <= 1:
        raise ValueError(f"missing must be a probability; got {missing}.")

    with seeded(seed), isolated_pyro():
        x = torch.randn(4, 1, device="cpu") if x is None else x.cpu()
        everyone = _Members.draw(prior, x, n_views, replicates + draws)
        ranked, pool = everyone.varying(), torch.arange(replicates, replicates + draws, device="cpu")
        results = []
        for truth in range(replicates):
            members = torch.cat([pool.new_tensor([truth]), pool])
            values = [column[members] for column in ranked.values()]
            results.append(_replicate(everyone.take(members), claim, values, missing))
    ranks = torch.stack([ranks for ranks, _ in results])
    names = [*ranked, "f_c, labelled", "f_c, unlabelled", "log likelihood"]
    by_name = dict(zip(names, ranks.T, strict=True))
    if not everyone.parts["y_scale"].any():
        del by_name["f_c, labelled"]  # it is the label

    # A uniform's variance is 1/12. The replicates share the pool, which adds the second term.
    error = math.sqrt((1 / replicates + 1 / draws) / 12)
    checks = []
    for name, rank in by_name.items():
        checks.append(Check(f"{name}: mean rank", 0.5, rank.mean().item(), error))  # a bias moves it
        checks.append(Check(f"{name}: spread", 0.5, (2 * rank - 1).abs().mean().item(), error))  # so does a wrong width
    size = torch.stack([size for _, size in results]).median().item()
    checks.append(Check("median ESS", _MIN_EFFECTIVE_DRAWS, size, relation=">="))
    return Report(checks, {name: rank[None].numpy() for name, rank in by_name.items()})


@dataclass(frozen=True)
class _Members:
    """Draws of a prior, each tensor with the draws on its first axis and in float64."""

    parts: dict[str, Tensor]  # scales, y_scale and any biases and loadings, with the rows on the second
    sites: dict[str, Tensor]  # those inside the potentials
    view_potential: Any
    label_potential: Any

    @classmethod
    def draw(cls, prior: Prior, x: Tensor, n_views: int, count: int) -> "_Members":
        trace: Any = poutine.trace(prior.assumptions).get_trace(x, n_views)
        if seen := [name for name in trace.observation_nodes if not trace.nodes[name]["infer"].get("_deterministic")]:
            raise ValueError(f"A prior with observed sites or factors cannot be simulated; found {seen}.")
        drawn: list[Any] = [prior.assumptions(x, n_views) for _ in range(count)]
        potentials = [(one.pop("view_potential"), one.pop("label_potential")) for one in drawn]
        parts = _stacked(drawn)
        sites = _stacked([getattr(view, "values", {}) | getattr(label, "values", {}) for view, label in potentials])
        scales, y_scale = parts["scales"], parts["y_scale"]
        finite = scales.isfinite().any(-1).all() and y_scale.isfinite().all()
        if not (finite and (scales > 0).all() and ((y_scale > 0).all() or not y_scale.any())):
            raise ValueError("The prior must give positive, finite scales; the label's may instead be zero throughout.")
        return cls(parts, sites, *potentials[0])

    def take(self, members: Tensor | slice, rows: slice = slice(None)) -> "_Members":
        parts = {name: values[members, rows] for name, values in self.parts.items()}
        return replace(self, parts=parts, sites={name: values[members] for name, values in self.sites.items()})

    def potentials(self, label_axes: int = 2) -> dict[str, Any]:
        """Each member's at once, for readings of shape (members, rows, M) and labels with `label_axes` axes."""

        def of_all(potential: Any, axes: int) -> Any:
            if not isinstance(potential, Settled):
                return potential
            shapes = {name: (-1, *[1] * (axes - 1 - one.ndim), *one.shape) for name, one in potential.values.items()}
            return replace(potential, values={name: self.sites[name].view(shape) for name, shape in shapes.items()})

        view, label = of_all(self.view_potential, 3), of_all(self.label_potential, label_axes)
        return {"view_potential": view, "label_potential": label}

    def varying(self) -> dict[str, Tensor]:
        """What is worth ranking of the first row: whatever is neither fixed nor a copy of something else."""
        first = {name: values[:, 0] for name, values in self.parts.items()} | self.sites
        if "loadings" in first:  # which can be rotated; their products cannot
            loadings = first.pop("loadings")
            first["covariance with view 0"] = (loadings @ loadings.mT)[:, 0]
        kept: dict[str, Tensor] = {}
        for name, values in first.items():
            for index, column in enumerate(values.reshape(len(values), -1).T):
                if (column != column[0]).any() and not any(torch.equal(column, other) for other in kept.values()):
                    kept[f"{name}[{index}]" if values.ndim > 1 else name] = column
        return kept

    def simulate(self, missing: float) -> tuple[Tensor, Tensor, Tensor]:
        """One member's `f_c`, views and labels, from independent draws alone."""
        scales, y_scale, potentials = self.parts["scales"], self.parts["y_scale"], self.potentials()
        f_c = torch.randn_like(y_scale)  # any value will do: under the flat prior, ranks do not depend on it
        loc = f_c[..., None] + self.parts.get("biases", 0)
        if (loadings := self.parts.get("loadings")) is not None:
            loc = loc + (loadings * torch.randn_like(loadings[..., :1, :])).sum(-1)
        views = potentials["view_potential"](loc, scales).sample().masked_fill(scales.isinf(), torch.nan)
        if missing:
            spared = torch.rand_like(views).masked_fill(views.isnan(), 0)
            views[(torch.rand_like(views) < missing) & (spared < spared.amax(-1, keepdim=True))] = torch.nan
        return f_c, views, potentials["label_potential"](f_c, y_scale).sample() if y_scale.any() else f_c


def _stacked(draws: list[dict[str, Any]]) -> dict[str, Tensor]:
    return {name: torch.stack([one[name] for one in draws]).double() for name in draws[0] if draws[0][name] is not None}


def _replicate(
    members: _Members, claim: LogMarginal | None, ranked: list[Tensor], missing: float
) -> tuple[Tensor, Tensor]:
    """Simulate data from the first member, and return the truth's ranks and the posterior's effective size."""
    f_c, views, y = members.take(slice(1)).simulate(missing)
    views, y = views.expand_as(members.parts["scales"]), y.expand_as(members.parts["y_scale"])

    half = f_c.shape[1] // 2
    terms = [
        _weigh(members.take(slice(None), rows), claim, f_c[0, rows], views[:, rows], labels)
        for rows, labels in [(slice(half), y[:, :half]), (slice(half, None), None)]
    ]
    drawn, log_likelihood, log_weights = (torch.stack(term, -1) for term in zip(*terms, strict=True))

    # The likelihood is ranked too: a posterior that ignored the data would pass on the parameters alone.
    values = torch.column_stack([*ranked, drawn, log_likelihood.sum(-1)])
    weights = log_weights.sum(-1).softmax(0)
    below, tied = weights @ (values < values[0]).double(), weights @ (values == values[0]).double()
    return below + torch.rand_like(tied) * tied, effective_size(weights)


def _weigh(
    members: _Members, claim: LogMarginal | None, true_f_c: Tensor, views: Tensor, y: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Give each member of the pool an `f_c` from the guide. Returns its first row's, the log joint and the weight."""
    parts = members.parts
    proposal: Any = poutine.trace(consensus.guide).get_trace(views, y=y, **parts, **members.potentials(label_axes=3))
    if "f_c" in proposal:  # an exact label leaves nothing to draw
        proposal.nodes["f_c"]["value"][0] = true_f_c
    replayed = poutine.replay(consensus.model, proposal)
    joint: Any = poutine.trace(replayed).get_trace(views, y=y, **parts, **members.potentials())
    log_joint = log_density(joint)

    if claim is None:
        log_weight = log_joint - log_density(proposal)
    else:
        errors: dict[str, Any] = {name: parts[name] for name in ("biases", "loadings") if name in parts}
        log_weight = claim(views, parts["scales"], **errors)
        if y is not None:
            log_weight = log_weight + consensus.predictive(views, parts["scales"], parts["y_scale"], **errors).log_prob(
                y
            )
    return joint.nodes["f_c"]["value"][:, 0], log_joint.sum(-1), log_weight.sum(-1)
