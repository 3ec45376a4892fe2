"""The default method: views of several different kinds, each of which predicts every label once without seeing it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from tqdm.auto import tqdm

from probdicom.columns.column_groups import ColumnGroups, positions_of
from probdicom.columns.embedded.encoding import EmbeddedEncoding
from probdicom.columns.features import FeatureMap, without_far_cells
from probdicom.columns.schema import MixedEncoding
from probdicom.columns.skew import Logarithms
from probdicom.columns.table_encoder import TableEncoder
from probdicom.consensus import Prior
from probdicom.findings import Findings
from probdicom.labels.dataset import Dataset, Target
from probdicom.numerics import loc_and_scale
from probdicom.training.prior_fit import latent_sites
from probdicom.training.scope import seeded
from probdicom.views.protocol import FittedView, FittedViews, Readings, Trained
from probdicom.views.tabular import catalogue
from probdicom.views.tabular.kernel_sum import KernelSumView, kernel_sum_views
from probdicom.views.tabular.latent import EncodedTable, latent_views
from probdicom.views.tabular.regressors import RegressorView
from probdicom.views.tabular.spectrum_view import spectrum_views
from probdicom.views.tabular.threads import one_thread_each, side_by_side
from probdicom.views.tabular.training_set import Fitted, TrainingSet, View, assign_folds

MAX_UNLABELLED = 20_000  # a sample of this size fixes ranks and correlations well enough
_MAX_CELLS = 20_000_000  # in that sample, so that a wide table's features fit in memory
# A link counts as logarithmic if its slope at the labels' first decile is this many times that at their last. Under
# gentler links, logarithms of the inputs raise the error.
_LOG_SCALE_RATIO = 4


@dataclass(frozen=True)
class DefaultMethod:
    reports_gain: ClassVar[bool] = True
    allows_missing_inputs: ClassVar[bool] = True

    prior: Prior
    users_views: Sequence[Any]  # each a `View` or a scikit-learn regressor
    effort: float
    device: torch.device
    verbose: bool
    column_groups: ColumnGroups | None = None
    encoders: Mapping[int, Any] = field(default_factory=dict)  # the user's, by the column's position
    inference: str | None = None

    def on(self, device: torch.device) -> Self:
        return replace(self, device=device)

    def train(self, data: Dataset, random: np.random.RandomState, findings: Findings) -> Trained:
        column_groups, count = positions_of(self.column_groups, data.table.columns), len(data.labelled)
        fold, seed = assign_folds(data.groups, random), int(random.randint(2**31 - 2))
        sample_size = min(MAX_UNLABELLED, _MAX_CELLS // data.table.shape[1])
        table = data.table.iloc[np.r_[data.labelled, np.sort(random.permutation(data.unlabelled)[:sample_size])]]

        encoder, missing = TableEncoder.fit(table, count, findings, self.encoders), table.isna().to_numpy()
        numbers, origins = encoder.transform(table), encoder.origins(table)
        with one_thread_each():
            embedded = EmbeddedEncoding.fit(table, count, origins, findings)
            with_own_views = [source.column for source in embedded.sources]
            column_groups = {name: np.setdiff1d(columns, with_own_views) for name, columns in column_groups.items()}
            numbers = without_far_cells(embedded.appended_to(numbers, table), count)
            feature_map, levels = FeatureMap.fit(numbers), encoder.levels(table)
            features = feature_map.transform(numbers, levels)
            encoded = EncodedTable(features.standard, missing, origins, list(map(str, table)), count)
            specialised: list[View] = [*spectrum_views(encoded, feature_map, seed)]
            # A spectrum's channels must stay on one scale.
            if not specialised and all(map(_is_on_log_scale, data.targets)):
                logarithms = Logarithms.fit(numbers[:, : len(origins)])
                if len(logarithms.columns):
                    feature_map = FeatureMap.fit(numbers, logarithms)
                    features = feature_map.transform(numbers, levels)
                    encoded = encoded._replace(x=features.standard)
            specialised += latent_views(encoded, column_groups, self.effort, seed, self.device)
        labelled, unlabelled = features.take(np.arange(count)), features.take(slice(count, None))

        blocks = embedded.blocks(table.iloc[:count])
        has_other_inputs = bool(np.setdiff1d(origins, with_own_views).size)
        general: list[Any] = [*catalogue.BUILT_IN, *kernel_sum_views(embedded.sources, has_other_inputs)]
        n_views = len(general) + len(specialised) + len(self.users_views)
        latent_sites(self.prior, torch.from_numpy(labelled.standard).float(), n_views)  # a broken prior fails now
        all_views, all_readings = [], []
        bar = tqdm(
            total=len(data.targets) * n_views, desc="fitting", unit="view", leave=False, disable=not self.verbose
        )
        with bar, seeded(seed, self.device), torch.enable_grad():
            for target in data.targets:
                loc, scale = map(float, loc_and_scale(target.z, data.weight))
                y = (target.z - loc) / scale
                training_set = TrainingSet(
                    labelled, missing[:count], y, data.weight, fold, unlabelled, self.effort, seed, self.device, blocks
                )
                views: list[View] = [*general, *specialised, *self._as_views(target, loc, scale)]
                fits: dict[int, Fitted] = {}
                for position, fit in _fit_each(views, training_set):
                    fits[position] = fit
                    bar.update()
                ordered = [fits[position] for position in range(n_views)]
                members = tuple(
                    FittedView(view.name, fit.predictor, fit.follows_trends, fit.semi_supervised, fit.specialised)
                    for view, fit in zip(views, ordered, strict=True)
                )
                all_views.append(FittedViews(members, loc, scale))
                all_readings.append(Readings.of([fit.held_out for fit in ordered], labelled))
        encoding = MixedEncoding(encoder, feature_map, embedded)
        return Trained(encoding, all_views, all_readings, np.arange(count), fold, {})

    def _as_views(self, target: Target, loc: float, scale: float) -> Iterator[View]:
        labels = target.likelihood.label_at(target.z)
        for view in self.users_views:
            is_regressor = hasattr(view, "predict")
            yield RegressorView(view, labels, target.likelihood, loc, scale) if is_regressor else view


def _is_on_log_scale(target: Target) -> bool:
    """Whether the link is much like a logarithm across the labels, and not a gentle curve or one toward a ceiling."""
    likelihood = target.likelihood
    with np.errstate(divide="ignore"):
        among_small, among_large = likelihood.slope(likelihood.label_at(np.quantile(target.z, [0.1, 0.9])))
    return not likelihood.is_linear and bool(among_small > _LOG_SCALE_RATIO * among_large)


def _fit_each(views: Sequence[Any], data: TrainingSet) -> Iterator[tuple[int, Fitted]]:
    """Each view's position and fit, as they finish.

    The built-in views, which come first, run side by side. The rest run in turn, since users' code may do anything.
    The views of embedded columns add to the kernel of the first view, which is a Gaussian process.
    """
    built_in = sorted(range(len(catalogue.BUILT_IN)), key=lambda position: not views[position].uses_pyro)
    kernels = {}
    with one_thread_each() as threads:
        data.runs  # noqa: B018  # made once, before the threads share it
        fits = side_by_side([partial(views[position].fit, data) for position in built_in], threads)
        for position, fit in zip(built_in, fits, strict=True):
            kernels[position] = fit.kernels
            yield position, fit
    for position in range(len(built_in), len(views)):
        view = views[position]
        yield position, view.fit(data, kernels[0]) if isinstance(view, KernelSumView) else view.fit(data)
