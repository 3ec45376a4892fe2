"""The paper's Ablation-4: DiCoM-N-2 with the unlabelled rows' consistency turned into diversity.

That loss is unbounded below. Nothing is added to bound it: the gradient is clipped as always, so the views part at
a limited speed, and each run is kept at its best validation epoch, before they have run away.
"""

from collections.abc import Sequence

from torch import Tensor

from methods import Fit, Task
from methods._neural import Objective, fit_runs
from probdicom.training.batches import Batch
from probdicom.training.dicom import DiCoMObjective
from probdicom.views.neural.networks import MultiNetwork


class DiverseEverywhere(Objective):
    def __init__(self, inputs: int, kappas: Sequence[float]) -> None:
        super().__init__(kappa_div=kappas, kappa_unlabelled=kappas)
        views = MultiNetwork(inputs, 1, 2, self.runs)
        self.dicom = DiCoMObjective(views, *(values.float() for values in self.grid.values()))
        self.dicom.kappa_csc.neg_()  # sound only because the collapsed model has no guide to gain by it

    def forward(self, batch: Batch) -> Tensor:
        return self.dicom(batch)

    def predict(self, x: Tensor) -> Tensor:
        return self.dicom.views(x).mean(-1)[..., 0]


def fit(task: Task) -> Fit:
    return fit_runs(lambda: DiverseEverywhere(task.rows.x.shape[1], task.protocol.kappas), task)
