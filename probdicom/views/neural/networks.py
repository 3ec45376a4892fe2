"""The paper's two architectures, and views made of a user's own modules."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from probdicom.views.neural.base import Augmentation, GaussianNoise, Views
from probdicom.views.neural.layers import WEIGHTED_LAYERS, StackedMLP

BODY_WIDTHS = (100, 50, 50)
HEAD_WIDTH = 2
NETWORK_NOISE = GaussianNoise(0.05)
BRANCH_NOISE = GaussianNoise(0.01)


class MultiNetwork(Views):
    """DiCoM-N: M networks, each reading its own augmentation of the row, or of its own `columns` of it."""

    masks: Tensor | None

    def __init__(
        self,
        inputs: int,
        outputs: int,
        n_views: int,
        runs: int = 1,
        augment: Augmentation | None = None,
        columns: Sequence[Sequence[int]] | None = None,
    ) -> None:
        super().__init__(n_views, NETWORK_NOISE if augment is None else augment)
        self.columns = columns
        masks = [torch.isin(torch.arange(inputs), torch.tensor(own)) for own in columns or ()]
        self.register_buffer("masks", torch.stack(masks) if masks else None, persistent=False)
        self.body = StackedMLP(runs, n_views, inputs, *BODY_WIDTHS, relu=True)
        self.head = _head(runs, n_views, outputs)

    def forward(self, x: Tensor) -> Tensor:
        copies = torch.stack([self.augmented(x, view) for view in range(self.n_views)])  # (M, rows, inputs)
        copies = copies if self.masks is None else copies * self.masks[:, None]
        return self.head(self.body(copies)).movedim(1, -1)

    def feature_layers(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.body.get_submodule("2"), self.head.get_submodule("0"))] * self.n_views


class MultiBranch(Views):
    """DiCoM-B: one backbone on the augmented row, and M branches that each add noise to its features."""

    def __init__(
        self, inputs: int, outputs: int, n_views: int, runs: int = 1, augment: Augmentation | None = None
    ) -> None:
        super().__init__(n_views, BRANCH_NOISE if augment is None else augment)
        self.body = StackedMLP(runs, 1, inputs, *BODY_WIDTHS, relu=True)
        self.head = _head(runs, n_views, outputs)

    def forward(self, x: Tensor) -> Tensor:
        features = self.body(self.augmented(x))  # (runs, 1, rows, units)
        if self.training:
            features = features + BRANCH_NOISE(features.new_zeros(self.n_views, *features.shape[2:]))
        return self.head(features).movedim(1, -1)

    def feature_layers(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.head.get_submodule("0"), self.head.get_submodule("1"))] * self.n_views


class ModuleViews(Views):
    """One view per module, alike or not, as one run. Each maps (rows, inputs or its `columns`) to (rows, outputs)."""

    def __init__(
        self,
        modules: Sequence[nn.Module],
        outputs: int,
        augment: Augmentation | None = None,
        columns: Sequence[Sequence[int]] | None = None,
    ) -> None:
        super().__init__(len(modules), NETWORK_NOISE if augment is None else augment)
        self.outputs, self.columns = outputs, columns
        self.members = nn.ModuleList(modules)

    def forward(self, x: Tensor) -> Tensor:
        views = []
        for index, member in enumerate(self.members):
            view = member(self.augmented(x if self.columns is None else x[:, list(self.columns[index])], index))
            if view.shape[:1] != x.shape[:1] or view.shape[1:].numel() != self.outputs:
                raise ValueError(
                    f"views[{index}] returned shape {tuple(view.shape)} for {len(x)} rows; "
                    f"the labels need ({len(x)}, {self.outputs})."
                )
            views.append(view.reshape(len(x), self.outputs))
        return torch.stack(views, -1)[None]

    def by_view(self, posterior: dict[str, Normal]) -> list[dict[str, Normal]]:
        return [
            {name: guide for name, guide in posterior.items() if name.startswith(f"members.{view}.")}
            for view in range(self.n_views)
        ]

    def feature_layers(self) -> list[tuple[nn.Module, nn.Module]]:
        layers = [[layer for layer in view.modules() if isinstance(layer, WEIGHTED_LAYERS)] for view in self.members]
        if min(map(len, layers)) < 2:
            raise ValueError("feature_diversity needs a hidden layer in every view.")
        return [(own[-2], own[-1]) for own in layers]


def _head(runs: int, n_views: int, outputs: int) -> StackedMLP:
    # No ReLU after the two units: once both die, the view is a constant for good.
    return StackedMLP(runs, n_views, BODY_WIDTHS[-1], max(HEAD_WIDTH, outputs), outputs, relu=False)
