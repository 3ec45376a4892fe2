"""Training Bayesian views under the consensus model."""

from typing import cast

from torch import Tensor, nn

from probdicom.objectives.dicom import DiCoMObjective
from probdicom.training.batches import Batch
from probdicom.views.bayesian import BayesianNetwork


class BayesianDiCoMObjective(nn.Module):
    """DiCoM's loss on one draw of the weights, plus kl_weight · KL(guide ‖ prior) / labelled rows.

    This is the negative ELBO per labelled row. `kl_weight` tempers the KL: 1 is exact Bayes.
    """

    def __init__(self, dicom: DiCoMObjective, labelled_rows: int, kl_weight: float) -> None:
        super().__init__()
        self.dicom = dicom
        self.labelled_rows, self.kl_weight = labelled_rows, kl_weight

    def forward(self, batch: Batch) -> Tensor:
        return self.dicom(batch) + cast(BayesianNetwork, self.dicom.views).kl() * (self.kl_weight / self.labelled_rows)
