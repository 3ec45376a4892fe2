"""Result I: with f_c integrated out, the views' density is `log_marginal`, normaliser included.

Importance sampling does the integral on the explicit model. The paper gives the density up to a factor,
but that factor depends on the scales, so learning them needs it.
"""

from pathlib import Path

import torch
from harness import run

from probdicom import checks, consensus

VIEWS = torch.tensor([[0.1, 0.2, 0.0], [1.5, 0.4, 3.0], [-0.4, -0.1, 0.1]])
SCALES = torch.tensor([[0.3, 0.7, 1.5], [0.5, 1.0, 2.0], [0.2, 0.3, 0.5]])  # each row has another normaliser


def main(out: Path, seed: int, short: bool) -> checks.Report:
    report = checks.marginal(VIEWS, SCALES, consensus.log_marginal, draws=20_000 if short else 1_000_000, seed=seed)

    estimates = torch.as_tensor(report.draws["log p(f)"])  # (1, batches, rows)
    checks.plot_densities(
        {"importance sampling": {"error in row": estimates - consensus.log_marginal(VIEWS, SCALES)}},
        out / "marginal.png",
        "Estimates of log p(f) from separate batches, less result I: centred on zero if it holds",
    )
    return report


if __name__ == "__main__":
    run(main, __doc__)
