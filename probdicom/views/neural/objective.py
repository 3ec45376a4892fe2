"""Training Bayesian views under the consensus model."""

from typing import cast

from torch import Tensor, nn

from probdicom.training.batches import Batch
from probdicom.training.dicom import DiCoMObjective
from probdicom.views.neural.base import Views
from probdicom.views.neural.bayesian import BayesianNetwork
from probdicom.views.neural.distances import saturating
from probdicom.views.neural.diversity import feature_distances, feature_units, fused_features, parameter_distances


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
            self.register_buffer("parameter_unit", parameter_distances(self._views).detach().mean(0))
            if not self.parameter_unit.all():
                raise ValueError("parameter_diversity needs views that start with different weights.")

    def forward(self, batch: Batch) -> Tensor:
        views = self._views
        n_views = cast(Views, views.network).n_views
        loss = views.kl() * (self.kl_weight / self.labelled_rows)
        if self.alpha:
            loss = loss + self.alpha * n_views * saturating(parameter_distances(views), self.parameter_unit).mean(0)
        if not self.beta:
            return loss + self.dicom(batch)
        with fused_features(views) as features:
            loss = loss + self.dicom(batch)
        return loss + self.beta * n_views * saturating(feature_distances(features), feature_units(features)).mean(0)

    @property
    def _views(self) -> BayesianNetwork:
        return cast(BayesianNetwork, self.dicom.views)
