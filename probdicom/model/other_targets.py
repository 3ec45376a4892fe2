"""What the targets that were measured on a row say about one that was not.

Each target has a model that reads only the table. Beside it, a second model also reads the other targets as inputs. It
predicts the rows that have any of them, if it did better on the held-out rows that had.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from probdicom.findings import Findings
from probdicom.labels.observations import Observations
from probdicom.model.calibration import Calibration
from probdicom.model.predictive import ByRow, Distribution, Predictive
from probdicom.model.residuals import Residuals
from probdicom.model.target import TargetModel

_MIN_ROWS = 15  # labelled rows that have another target; fewer can neither teach a second model nor judge it
_MAX_EXTRAPOLATION = 0.5  # of the range of a target's labels: further from them, a value says nothing of the others
_MEAN_LOG_GAIN = 0.25  # of the prior on the log of the factor by which having another target lowers the error


class OtherTargets(Protocol):
    """Predicts each target given the others. `y` holds their `usable_values`, and has the shape (rows, targets)."""

    def predict(
        self, targets: Sequence[TargetModel], table: pd.DataFrame, y: np.ndarray, alone: Sequence[Distribution]
    ) -> Sequence[Distribution]:
        """Each target's distribution, from those that its model gives `alone`."""

    def error_ratios(self, y: np.ndarray) -> np.ndarray:
        """The factor by which the other targets lower each target's error on each row. Shape: that of `y`."""


@dataclass(frozen=True)
class InformedModel:
    target: int
    model: TargetModel  # reads the table `with_other_targets`
    rmse_ratio: float  # its held-out RMSE over that of the target's own model, on the rows that have another target
    log_scales: np.ndarray  # of the latent deviation: a constant, and then what having each target adds
    for_siblings: bool = False  # whether it is for the rows that the target's own model takes for siblings of labels

    @classmethod
    def of(
        cls, target: int, model: TargetModel, alone: TargetModel, rmse_ratio: float, y: np.ndarray
    ) -> "InformedModel":
        """With a deviation that depends on which targets a row has, since one may say much and another nothing.

        A row starts from the usual deviation of the model `alone`. Each target that it has lowers that by a factor,
        whose exponential prior leaves it at 1 unless the held-out errors show otherwise.
        """
        held_out, for_calibration = model.residuals, model.calibration.residuals
        has_target, sizes = _presence(y[held_out.rows], target)[:, 1:], np.abs(held_out.standardised_errors)
        start = np.log(alone.residuals.std).mean() - np.log(held_out.std).mean()
        sizes = sizes / np.abs(alone.residuals.standardised_errors).mean().clip(1e-12)

        def loss(gains: np.ndarray) -> float:  # of Laplace errors, so that no one large error decides
            logs = start - has_target @ gains
            return held_out.weight @ (logs + sizes * np.exp(-logs)) + gains.sum() / _MEAN_LOG_GAIN

        count = has_target.shape[1]
        log_scales = np.r_[start, -minimize(loss, np.zeros(count), bounds=[(0, 10)] * count).x]
        std = for_calibration.std * np.exp(_presence(y[for_calibration.rows], target) @ log_scales)
        labels = model.labels_at(for_calibration.rows).uncensored
        scaled = replace(for_calibration, std=std)
        calibration = Calibration.fit(model.likelihood, scaled, labels, model.calibration.forward)
        return cls(target, replace(model, calibration=calibration), rmse_ratio, log_scales)

    def predict(self, table: pd.DataFrame, y: np.ndarray) -> Predictive:
        model = self.model.latent
        latent = model.predict(model.schema.clean(with_other_targets(table, y, self.target), []))
        factor = np.exp(_presence(y, self.target) @ self.log_scales)
        return self.model.predictive(latent._replace(std=latent.std * factor))


@dataclass(frozen=True)
class InformedModels:
    """A second model for each target that the others help."""

    models: tuple[InformedModel, ...] = ()

    @classmethod
    def fit(
        cls,
        targets: Sequence[TargetModel],
        table: pd.DataFrame,
        observations: Sequence[Observations],
        fit: Callable[[pd.DataFrame, Observations, TargetModel], TargetModel],
    ) -> "InformedModels":
        """`fit` makes a model of a table and its labels, with the likelihood of the model that it is given."""
        pairs = list(zip(targets, observations, strict=True))
        y = np.column_stack([usable_values(alone, labels.uncensored, "", []) for alone, labels in pairs])
        models = []
        for index, (alone, labels) in enumerate(pairs):
            has_other = _has_other(y, index)
            if has_other[alone.labelled].sum() < _MIN_ROWS:
                continue
            # The second model never meets an unlabelled row without another target, so it is not calibrated for those.
            labels = replace(labels, weight=labels.weight * (labels.labelled | has_other))
            informed = fit(with_other_targets(table, y, index), labels, alone)
            rivals = [(False, alone, replace(informed, for_siblings=()))]
            if alone.for_siblings and informed.for_siblings:
                rivals.append((True, alone.for_siblings[0].model, informed.for_siblings[0].model))
            for for_siblings, first, second in rivals:
                before, after = (each.in_label_units(each.residuals) for each in (first, second))
                before, after = before.take(has_other[before.rows]), after.take(has_other[after.rows])
                if _absolute_error(after) < _absolute_error(before):  # not the RMSE, which one error can dominate
                    model = InformedModel.of(index, second, first, after.rmse / before.rmse, y)
                    models.append(replace(model, for_siblings=for_siblings))
        return cls(tuple(models))

    def predict(
        self, targets: Sequence[TargetModel], table: pd.DataFrame, y: np.ndarray, alone: Sequence[Distribution]
    ) -> Sequence[Distribution]:
        distributions: list[Distribution] = list(alone)
        for informed in self.models:
            rows = _has_other(y, informed.target)
            for siblings in targets[informed.target].for_siblings:
                rows &= siblings.predicts(table) == informed.for_siblings
            if rows.any():
                predictive = informed.predict(table[rows], y[rows])
                distributions[informed.target] = ByRow(rows, predictive, distributions[informed.target].take(~rows))
        return distributions

    def error_ratios(self, y: np.ndarray) -> np.ndarray:
        ratios = np.ones(y.shape)
        for informed in (model for model in self.models if not model.for_siblings):
            ratios[_has_other(y, informed.target), informed.target] = min(informed.rmse_ratio, 1)
        return ratios


def with_other_targets(table: pd.DataFrame, y: np.ndarray, target: int) -> pd.DataFrame:
    """`table` with a further column for each column of `y` but that of the `target`."""
    names = [f"other target ({other})" for other in range(y.shape[1]) if other != target]
    return pd.concat([table, pd.DataFrame(np.delete(y, target, 1), table.index, names)], axis=1)


def usable_values(target: TargetModel, y: np.ndarray, name: str, findings: Findings) -> np.ndarray:
    """`y` with NaN in place of the fitted labels' limits, and of values that are impossible or far from every label."""
    labels, likelihood = target.labels, target.likelihood
    limits = np.setdiff1d(labels.y[labels.side != 0], labels.y[labels.side == 0])
    y, z = np.where(np.isin(y, limits), np.nan, y), likelihood.to_latent(labels.y[~likelihood.is_wild(labels.y)])
    margin = _MAX_EXTRAPOLATION * np.ptp(z)
    lowest, highest = likelihood.label_at(np.array([z.min() - margin, z.max() + margin]))
    is_far = (y < lowest) | (y > highest)
    if is_far.any():
        findings.append(
            f"{name} is far from its labels in {is_far.sum():,} of {len(y):,} rows, as {y[is_far][0]:g} is. "
            "There it is not used to predict the other targets."
        )
    return np.where(is_far, np.nan, y)


def _absolute_error(residuals: Residuals) -> float:
    return float(np.average(np.abs(residuals.errors), weights=residuals.weight))


def _presence(y: np.ndarray, target: int) -> np.ndarray:
    """For each row a 1, and then whether it has each target other than the `target`."""
    return np.c_[np.ones(len(y)), np.isfinite(np.delete(y, target, 1))]


def _has_other(y: np.ndarray, target: int) -> np.ndarray:
    return np.isfinite(np.delete(y, target, 1)).sum(1) > 0
