"""DiCoM's two κ as tempering weights on the one consensus model."""

from dataclasses import dataclass
from typing import NamedTuple

from pyro.distributions import Normal
from pyro.poutine.scale_messenger import ScaleMessenger
from torch import Tensor

from probdicom.consensus import programs
from probdicom.consensus.potentials import Potential, is_gaussian


class Agreement(NamedTuple):
    """The views of all rows, and the weight of each row's log p(f)."""

    views: Tensor
    scales: Tensor | float
    weight: Tensor


class Labels(NamedTuple):
    """The views and labels of the labelled rows, and the weight of their log p(y | f)."""

    views: Tensor
    scales: Tensor | float
    y: Tensor
    y_scale: Tensor | float
    weight: float


class Temper(ScaleMessenger):
    """`poutine.scale`, but a weight of zero is valid and switches the term off."""

    def __init__(self, weight: Tensor | float) -> None:
        super().__init__(1.0)
        self.scale = weight


@dataclass(frozen=True)
class TemperedConsensus:
    """A Pyro model and guide for p(f, y) = p(f) p(y | f), with the two factors weighted apart.

    The label is observed through its predictive and not through the tempered `f_c`, so that it keeps
    its full weight whatever κ_div is, and no guide can follow an outlying label.
    """

    view_potential: Potential = Normal
    label_potential: Potential = Normal
    force_explicit: bool = False

    @property
    def explicit(self) -> bool:
        """Whether `f_c` is sampled. By default it is integrated out wherever that has a closed form."""
        return self.force_explicit or not is_gaussian(self.view_potential)

    @property
    def potentials(self) -> dict[str, Potential]:
        return {"view_potential": self.view_potential, "label_potential": self.label_potential}

    def model(self, agreement: Agreement, labels: Labels) -> None:
        with Temper(agreement.weight):
            if self.explicit:
                programs.model(agreement.views, agreement.scales, view_potential=self.view_potential)
            else:
                programs.collapsed(agreement.views, agreement.scales)
        if not labels.y.numel():
            return
        with Temper(labels.weight):
            programs.label_given_views(labels.views, labels.scales, labels.y, labels.y_scale, **self.potentials)

    def guide(self, agreement: Agreement, labels: Labels) -> None:
        if self.explicit:
            with Temper(agreement.weight):
                programs.guide(agreement.views, agreement.scales, view_potential=self.view_potential)


def check_kappa_div(values: Tensor) -> None:
    valid = (values >= 0) & (values <= 1)
    if not valid.all():
        raise ValueError(
            f"kappa_div (κ_div) must lie between 0 and 1; got {values[~valid][0]:g}. "
            "Above 1 the loss is unbounded below."
        )
