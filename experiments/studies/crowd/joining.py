"""What held-out counts say: each view's scale in the consensus, and how far off a count may be."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from probdicom.consensus import posterior
from probdicom.consensus.priors import SharedErrors
from probdicom.minimums import highest_level, needed_for
from probdicom.training.prior_fit import fit_prior


class Joining(NamedTuple):
    scales: Tensor  # (M,): σ_m, as a share of the count
    misses: Tensor  # (held-out images,): the consensus's |log ratio|, in order

    @classmethod
    def fit(cls, views: Tensor, counts: Tensor) -> "Joining":
        """From the counts of views, (images, M), that never saw these images, and the true `counts`.

        Errors grow with the count, so each image is in units of its own. The views err together, so they are judged
        by the labels alone, at κ_div = 1.
        """
        views, counts = views.double(), counts.double()
        unit = views.mean(1) + 1
        fitted = fit_prior(SharedErrors(), views / unit[:, None], counts / unit, kappa_div=1.0)
        scales = fitted.scales(views[:1, :0])[0][0]
        return cls(scales.float(), log_ratio(posterior(views, scales).loc, counts).abs().sort().values.float())

    @property
    def weights(self) -> Tensor:
        return self.consensus(torch.eye(len(self.scales)))

    def consensus(self, views: Tensor) -> Tensor:
        """It is linear, so the maps' consensus sums to that of their counts. Shapes: (..., M) -> (...)."""
        return posterior(views, self.scales).loc

    def interval(self, counts: Tensor, level: float) -> tuple[Tensor, Tensor]:
        """Conformal bounds, from the ⌈level · (n + 1)⌉-th smallest of the n misses."""
        if not 0 < level < 1:
            raise ValueError(f"The level must lie between 0 and 1, as 0.9 does for 90 %; got {level:g}.")
        if (held_out := len(self.misses)) < needed_for(level):
            raise ValueError(
                f"A {100 * level:g} % interval needs {needed_for(level)} labelled images, and this counter had "
                f"{held_out}. They support a level of up to {highest_level(held_out):g}."
            )
        factor = self.misses[math.ceil(level * (held_out + 1) - 1e-6) - 1].exp()
        return ((counts + 1) / factor - 1).clamp_min(0), (counts + 1) * factor - 1


def log_ratio(predicted: Tensor, counts: Tensor) -> Tensor:
    return predicted.log1p() - counts.log1p()
