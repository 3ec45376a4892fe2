"""SVI with a guide that has to learn the conditional of f_c: it reaches result I, and equation 10.

First, on three unequal scales, the ELBO starts below log p(f) and closes the gap. Then, on the model
tempered by κ_div and κ_csc, the loss and its gradient in the views become those of the paper's equation 10.
"""

import math
from collections.abc import Callable
from pathlib import Path

import pyro
import torch
from harness import run
from pyro import poutine
from pyro.distributions import Normal
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.optim import ClippedAdam
from torch import Tensor

from probdicom import checks, consensus
from probdicom.checks import Check

M, LABELLED, UNLABELLED = 3, 4, 4
KAPPA_DIV, KAPPA_CSC = 0.6, 0.2
UNEQUAL_SCALES, PAPER_SCALE = torch.tensor([0.3, 0.7, 1.5]), math.sqrt(0.5)
# The weight of each row's log p(f), labelled rows first.
TEMPERING = torch.tensor(
    [(1 - KAPPA_DIV) / LABELLED] * LABELLED + [M * KAPPA_CSC / UNLABELLED] * UNLABELLED, dtype=torch.float64
)

Program = Callable[..., object]


def guide(views: Tensor, *_: Tensor) -> None:
    """A weighted sum of the views. It starts with poor weights and too wide, and is not told the scales."""
    weights = pyro.param("weights", torch.linspace(0, 1, M).to(views))
    log_scale = pyro.param("log_scale", views.new_zeros(()))
    with pyro.plate("rows", dim=-1):
        pyro.sample("f_c", Normal(views @ weights, log_scale.exp()))


def tempered_model(views: Tensor, y: Tensor) -> None:
    poutine.scale(consensus.model, TEMPERING)(views, PAPER_SCALE)
    with poutine.scale(scale=1 / LABELLED), pyro.plate("labelled", LABELLED):
        pyro.sample("y", consensus.predictive(views[:LABELLED], PAPER_SCALE), obs=y)


def equation_10(views: Tensor, y: Tensor) -> Tensor:
    """The paper's loss as printed, plus the Gaussians' normalisers, which are constant."""
    f, u = views[:LABELLED], views[LABELLED:]
    labelled = ((f - y[:, None]).square() - KAPPA_DIV * (f - f.mean(1, keepdim=True)).square()).sum(1)
    unlabelled = KAPPA_CSC * torch.stack([(u[:, m] - u[:, k]).square() for m in range(M) for k in range(m)]).sum(0)
    constant = 0.5 * math.log(math.pi / M) + 0.5 * math.log(M * math.pi ** (M - 1)) * TEMPERING.sum()
    return labelled.mean() + unlabelled.mean() + constant


def fit(model: Program, guide: Program, *data: Tensor, steps: int) -> None:
    # Many particles, so that the guide ends nearer its optimum than the checks below can resolve.
    elbo = Trace_ELBO(num_particles=512, vectorize_particles=True, max_plate_nesting=1)
    svi = SVI(model, guide, ClippedAdam({"lr": 0.1, "lrd": 0.01 ** (1 / steps), "betas": (0.8, 0.9)}), elbo)
    for _ in range(steps):
        svi.step(*data)


def losses(model: Program, guide: Program, *data: Tensor, draws: int) -> list[Tensor]:
    """Independent draws of the negative ELBO."""
    return [Trace_ELBO().differentiable_loss(model, guide, *data) for _ in range(draws)]


def close_the_gap(out: Path, steps: int, draws: int) -> list[Check]:
    views = torch.randn(LABELLED + UNLABELLED, 1) + UNEQUAL_SCALES * torch.randn(LABELLED + UNLABELLED, M)
    log_marginal = consensus.log_marginal(views, UNEQUAL_SCALES).sum().item()

    def drawn() -> dict[str, Tensor]:
        f_c = Predictive(guide, num_samples=5000, parallel=True)(views)["f_c"]
        return {"f_c": f_c[None, :, :3].detach()}

    def elbo() -> list[float]:
        return [-loss.item() for loss in losses(consensus.model, guide, views, UNEQUAL_SCALES, draws=draws)]

    found = [Check.from_draws("ELBO, untrained", log_marginal, elbo(), relation="<=")]
    sources = {"untrained guide": drawn()}
    fit(consensus.model, guide, views, UNEQUAL_SCALES, steps=40)
    found.append(Check.from_draws("ELBO, 40 steps", log_marginal, elbo(), relation="<="))
    fit(consensus.model, guide, views, UNEQUAL_SCALES, steps=steps)
    found.append(Check.from_draws("ELBO, trained", log_marginal, elbo()))

    sources["trained guide"] = drawn()
    sources["result II"] = {"f_c": consensus.posterior(views[:3], UNEQUAL_SCALES).sample((1, 5000))}
    checks.plot_densities(sources, out / "learned_guide.png", "The guide's consensus for the first three rows")
    return found


def reach_equation_10(steps: int, draws: int) -> list[Check]:
    # In float64: the Monte Carlo error of a good guide's gradient is near the rounding of float32.
    views, y = torch.randn(LABELLED + UNLABELLED, M).double(), torch.randn(LABELLED).double()
    tempered_guide = poutine.scale(guide, TEMPERING)
    fit(tempered_model, tempered_guide, views, y, steps=steps)

    views.requires_grad_()
    loss, target = losses(tempered_model, tempered_guide, views, y, draws=draws), equation_10(views, y)
    gradients = torch.stack([torch.autograd.grad(draw, views)[0] for draw in loss])
    (gradient,) = torch.autograd.grad(target, views)
    found = [Check.from_draws("tempered loss", target.item(), [draw.item() for draw in loss])]
    for kind, row in [("labelled", 0), ("unlabelled", LABELLED)]:
        for m in range(M):
            name = f"gradient, {kind} row, view {m}"
            found.append(Check.from_draws(name, gradient[row, m].item(), gradients[:, row, m]))
    return found


def main(out: Path, seed: int, short: bool) -> checks.Report:
    steps, draws = (250, 100) if short else (1000, 500)
    with pyro.get_param_store().scope():
        bound = close_the_gap(out, steps, draws)
    with pyro.get_param_store().scope():
        return checks.Report([*bound, *reach_equation_10(steps, draws)])


if __name__ == "__main__":
    run(main, __doc__)
