"""Training Bayesian views under the consensus model."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import cast

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from probdicom.training.batches import Batch
from probdicom.training.dicom import DiCoMObjective
from probdicom.views.neural import diversity
from probdicom.views.neural.base import Views
from probdicom.views.neural.bayesian import BayesianNetwork
from probdicom.views.neural.distances import fuse, wasserstein

_FEATURE_KL = diversity.FEATURE_DISTANCES["fused"].between


class BayesianDiCoMObjective(nn.Module):
    """DiCoM's loss on one draw of the weights, plus kl_weight · KL(guide ‖ prior) / labelled rows.

    This is the negative ELBO per labelled row. `kl_weight` tempers the KL: 1 is exact Bayes. As in mutual
    learning, each view may also pay α softplus(−D_param) + β softplus(−D_feat), averaged over the others.
    """

    parameter_unit: Tensor

    def __init__(
        self, dicom: DiCoMObjective, labelled_rows: int, kl_weight: float, alpha: float = 0.0, beta: float = 0.0
    ) -> None:
        super().__init__()
        self.dicom = dicom
        self.labelled_rows, self.kl_weight, self.alpha, self.beta = labelled_rows, kl_weight, alpha, beta
        if alpha:
            views = self._views
            self.register_buffer("parameter_unit", diversity.parameter_unit(wasserstein, _own(views), views.stacked))

    def forward(self, batch: Batch) -> Tensor:
        views = self._views
        loss = views.kl() * (self.kl_weight / self.labelled_rows)
        if self.alpha:
            guides = diversity.flat_guides(_own(views), views.stacked)
            loss = loss + self.alpha * diversity.closeness(wasserstein, guides, self.parameter_unit).sum(0)
        if not self.beta:
            return loss + self.dicom(batch)
        with fused_features(views) as features:
            loss = loss + self.dicom(batch)
        # The unit is a quarter of a pair's distance once their rows are mismatched, so the push fades as they grow
        # unrelated. No constant would do: the distance of two-unit branches is twenty times that of whole networks.
        with torch.no_grad():
            unit = 1e-6 + 0.25 * diversity.pairs(lambda own, other: _FEATURE_KL(own, other.roll(1, -2)), features)
        return loss + self.beta * diversity.closeness(_FEATURE_KL, features, unit).sum(0)

    @property
    def _views(self) -> BayesianNetwork:
        return cast(BayesianNetwork, self.dicom.views)


@contextmanager
def fused_features(views: BayesianNetwork) -> Iterator[list[Tensor]]:
    """A list that, after the block, holds each view's fused features, (runs, rows, units)."""
    layers = cast(Views, views.network).feature_layers()
    inputs: dict[nn.Module, Tensor] = {}
    features: list[Tensor] = []
    with diversity.tapped(chain(*layers), inputs.__setitem__):
        yield features
    for view, pair in enumerate(layers):  # stacked layers get (runs · M, rows, units); a user's are one run
        own = (inputs[at][view :: len(layers)] if views.stacked else inputs[at].flatten(1)[None] for at in pair)
        features.append(fuse(*own))


def _own(views: BayesianNetwork) -> list[dict[str, Normal]]:
    return cast(Views, views.network).by_view(views.posterior())
