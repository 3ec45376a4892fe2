"""Training views under the consensus model."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from probdicom.consensus.conditionals import posterior
from probdicom.consensus.priors import PAPER_SCALE, fixed_y_scale
from probdicom.consensus.tempering import Agreement, Labels, TemperedConsensus, check_kappa_div
from probdicom.training.batches import Batch
from probdicom.training.elbo import run_losses


class DiCoMObjective(nn.Module):
    """−mean_labelled[log p(y | f) + (1 − κ_div) log p(f)] − M κ_csc · mean_unlabelled[log p(f)].

    `views` maps inputs to (runs, rows, outputs, M); `kappa_div` and `kappa_csc` hold one value per run.
    A batch's unlabelled rows may differ from its labelled ones in size, as two photographs do.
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
        """The arguments of the tempered model and guide."""
        labelled, unlabelled = batch.x.shape[0], batch.unlabelled.shape[0]  # `len` would fix them when compiling
        if batch.x.shape[1:] == batch.unlabelled.shape[1:]:
            views = self.views(torch.cat([batch.x, batch.unlabelled]))
            with_label, first, second = views[:, :labelled], labelled, unlabelled
        else:  # two passes; the potentials are isotropic, so each output can stand as a row of its own
            with_label = self.views(batch.x)
            parts = [part.flatten(1, 2)[:, :, None] for part in (with_label, self.views(batch.unlabelled))]
            views, first, second = torch.cat(parts, 1), parts[0].shape[1], parts[1].shape[1]
        on_labelled = (1 - self.kappa_div) / labelled
        on_unlabelled = self.kappa_csc * (views.shape[-1] / torch.sym_max(unlabelled, 1))
        weight = torch.cat([on_labelled.expand(first, -1), on_unlabelled.expand(second, -1)])
        return (
            Agreement(views, self.scales, weight.T[..., None]),  # (runs, rows, 1)
            Labels(with_label, self.scales, batch.y, self.y_scale, 1 / labelled),
        )


class RowScales(NamedTuple):
    """Inputs, with the scales that a fitted prior gives each row."""

    x: Tensor  # (rows, inputs)
    scales: Tensor  # (rows, outputs, M)
    y_scale: Tensor  # (rows, outputs)


class ScaledDiCoMObjective(DiCoMObjective):
    """DiCoM's loss at each row's own scales, which stay fixed. A batch holds positions in `rows`, not inputs.

    Both terms are weighted back to the mean precision that they have at the paper's scales. So the prior decides
    which rows and views count, while κ and the learning rate keep their meaning.
    """

    def __init__(
        self, views: nn.Module, kappa_div: Tensor, kappa_csc: Tensor, consensus: TemperedConsensus, rows: RowScales
    ) -> None:
        super().__init__(views, kappa_div, kappa_csc, consensus)
        self.rows = rows
        label_precisions = 1 / (posterior(torch.zeros_like(rows.scales), rows.scales).variance + rows.y_scale**2)
        self.agreement_unit = PAPER_SCALE**-2 / (rows.scales**-2).mean().item()
        self.label_unit = (
            1 / (PAPER_SCALE**2 / rows.scales.shape[-1] + self.y_scale**2) / label_precisions.mean().item()
        )

    def read(self, batch: Batch) -> tuple[Agreement, Labels]:
        x, scales, y_scale = self.rows
        agreement, labels = super().read(Batch(x[batch.x], batch.y, x[batch.unlabelled]))
        both = torch.cat([batch.x, batch.unlabelled])
        return (
            agreement._replace(scales=scales[both], weight=agreement.weight * self.agreement_unit),
            labels._replace(scales=scales[batch.x], y_scale=y_scale[batch.x], weight=labels.weight * self.label_unit),
        )


def check_kappa_csc(values: Tensor) -> None:
    valid = (values >= 0) & values.isfinite()
    if not valid.all():
        raise ValueError(f"kappa_csc (κ_csc) must be finite and at least 0; got {values[~valid][0]:g}.")
