"""Training views under the consensus model."""

import torch
from torch import Tensor, nn

from probdicom.consensus.priors import PAPER_SCALE, fixed_y_scale
from probdicom.objectives.tempering import Agreement, Labels, TemperedConsensus, check_kappa_div
from probdicom.training.batches import Batch
from probdicom.training.elbo import run_losses


class DiCoMObjective(nn.Module):
    """−mean_labelled[log p(y | f) + (1 − κ_div) log p(f)] − M κ_csc · mean_unlabelled[log p(f)].

    `views` maps inputs to (runs, rows, outputs, M); `kappa_div` and `kappa_csc` hold one value per run.
    The scales stay fixed: learned together with the views, they would collapse to zero.
    """

    kappa_div: Tensor
    kappa_csc: Tensor

    def __init__(
        self,
        views: nn.Module,
        kappa_div: Tensor,
        kappa_csc: Tensor,
        consensus: TemperedConsensus | None = None,
        scales: Tensor | float = PAPER_SCALE,
        y_scale: float | None = None,
    ) -> None:
        super().__init__()
        check_kappa_div(kappa_div)
        check_kappa_csc(kappa_csc)
        self.views = views
        self.consensus = consensus or TemperedConsensus()
        self.scales = scales
        self.y_scale = fixed_y_scale(self.consensus.label_potential) if y_scale is None else y_scale
        self.register_buffer("kappa_div", kappa_div)
        self.register_buffer("kappa_csc", kappa_csc)

    def forward(self, batch: Batch) -> Tensor:
        return run_losses(self.consensus.model, self.consensus.guide, *self.read(batch))

    def read(self, batch: Batch) -> tuple[Agreement, Labels]:
        """The arguments of the tempered model and guide, from one pass through the networks."""
        labelled, unlabelled = batch.x.shape[0], batch.unlabelled.shape[0]  # `len` would fix them when compiling
        views = self.views(torch.cat([batch.x, batch.unlabelled]))
        on_labelled = (1 - self.kappa_div) / labelled
        on_unlabelled = self.kappa_csc * (views.shape[-1] / torch.sym_max(unlabelled, 1))
        weight = torch.cat([on_labelled.expand(labelled, -1), on_unlabelled.expand(unlabelled, -1)])
        return (
            Agreement(views, self.scales, weight.T[..., None]),  # (runs, rows, 1)
            Labels(views[:, :labelled], self.scales, batch.y, self.y_scale, 1 / labelled),
        )


def check_kappa_csc(values: Tensor) -> None:
    valid = (values >= 0) & values.isfinite()
    if not valid.all():
        raise ValueError(f"kappa_csc (κ_csc) must be finite and at least 0; got {values[~valid][0]:g}.")
