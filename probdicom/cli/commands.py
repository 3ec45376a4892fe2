"""fill, fit and predict. Whatever can be refused is refused before PyTorch loads and the fit starts.

Each returns the lines for stdout.
"""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import probdicom
from probdicom.cli import steps
from probdicom.cli.notes import Notes, from_json, to_json
from probdicom.cli.steps import warn
from probdicom.cli.tables.packing import ending
from probdicom.cli.tables.reading import Parsed, added_names, read_like
from probdicom.cli.tables.table import FORMATS, Table
from probdicom.cli.tables.text import counted
from probdicom.cli.tables.writing import check_writable, write_table
from probdicom.files import atomic
from probdicom.minimums import highest_level

if TYPE_CHECKING:
    from probdicom.cli.report.assessment import Assessment


def fill(arguments: Namespace) -> list[str]:
    table, parsed = _read_labelled(arguments)
    names = added_names(parsed.recipe.target)
    check_writable(table, arguments.out, names)
    model, assessment = _fit(arguments, table, parsed)

    values, held_out = _predictions(model, parsed.inputs, arguments.level), assessment.held_out
    values[held_out.rows] = np.column_stack([held_out.predicted, held_out.lower, held_out.upper])
    added = dict(zip(names, [*steps.rounded(values, model.held_out_rmse_).T, assessment.cautions], strict=True))
    with ExitStack() as outputs:  # neither replaces an earlier file until both are written
        warn(write_table(table, outputs.enter_context(atomic(arguments.out)), added, parsed.mark))
        _report(arguments.report, outputs, model, table, parsed, assessment)
    blanks = counted(assessment.blanks, "blank")
    labels = counted(len(held_out.rows), "label")
    written = f"{arguments.out}, with predictions for {blanks} and held-out ones for {labels}"
    return _conclusion(arguments, assessment, written)


def fit(arguments: Namespace) -> list[str]:
    if ending(arguments.out) in FORMATS:
        raise ValueError(f"`fit` writes a model, but {arguments.out} names a table. Use `fill`, or end it in .model.")
    table, parsed = _read_labelled(arguments)
    model, assessment = _fit(arguments, table, parsed)
    from probdicom.cli.report.verdict import headline

    for name in parsed.inputs.columns[list(model._model.left_out)]:  # a later table need not have it
        del parsed.recipe.kinds[name]
    notes = Notes(parsed.recipe, arguments.level, headline(assessment))
    with ExitStack() as outputs:
        model.save(outputs.enter_context(atomic(arguments.out)), notes=to_json(notes))
        _report(arguments.report, outputs, model, table, parsed, assessment)
    return _conclusion(arguments, assessment, f"the model {arguments.out}")


def predict(arguments: Namespace) -> list[str]:
    steps.check_destinations([arguments.out], [arguments.table, arguments.model])
    if not arguments.model.is_file():
        raise ValueError(f"There is no model file {arguments.model}.")
    model = probdicom.load(arguments.model)
    notes = from_json(model.notes_, arguments.model.name)
    table = Table(arguments.table, list(notes.recipe.kinds), arguments.sheet, arguments.encoding)
    names = added_names(notes.recipe.target)
    check_writable(table, arguments.out, names)
    parsed = read_like(table, notes.recipe, steps.conventions(arguments))
    steps.describe(table, parsed)
    table.release()

    level = arguments.level or notes.level
    values = _predictions(model, parsed.inputs, level)
    cautions = [model.cautions(parsed.inputs)] if model._model.familiar else []
    if not cautions:
        warn([f"{arguments.model.name} is from an earlier release, and marks no row with a caution. Fit it again."])
    added = dict(zip(names, [*steps.rounded(values, model.held_out_rmse_).T, *cautions], strict=False))
    with atomic(arguments.out) as out:
        warn(write_table(table, out, added, parsed.mark))
    from probdicom.cli.report.verdict import count_cautions, number

    return [
        notes.headline,
        f"Its held-out error (RMSE) was {number(model.held_out_rmse_)}, on rows like those that it learned from.",
        *(line for reasons in cautions for line in count_cautions(reasons, len(values), "row")),
        f"Wrote {arguments.out}, with predictions and {level * 100:g} % intervals for {counted(len(values), 'row')}.",
    ]


def _read_labelled(arguments: Namespace) -> tuple[Table, Parsed]:
    table, parsed = steps.read(arguments, [arguments.out, *filter(None, [arguments.report])])
    labels = int(np.isfinite(parsed.labels).sum())
    if arguments.level > labels / (labels + 1):  # the most that a conformal interval can promise
        most = highest_level(labels)
        raise ValueError(f"{labels} labels cannot support a level of {arguments.level:g}. Pass --level {most} or less.")
    return table, parsed


def _fit(arguments: Namespace, table: Table, parsed: Parsed) -> tuple[Any, "Assessment"]:
    steps.describe(table, parsed)
    table.release()
    from probdicom.cli.report.assessment import assess

    model = steps.fitted(arguments, parsed)
    # The gain takes a second fit, which a report or a saved model needs anyway.
    measure_gain = bool(arguments.report or arguments.command == "fit" or model._model.views.latent)
    return model, assess(model, parsed, table.row_numbers, arguments.level, measure_gain)


def _predictions(model: Any, inputs: pd.DataFrame, level: float) -> np.ndarray:
    """The prediction and its bounds, (rows, 3). It lies midway between them, which spares a second pass."""
    bounds = model.predict_interval(inputs, level)
    predicted = bounds.mean(1)
    if (negative := int((predicted < 0).sum())) and model.held_out(None).observed.min() >= 0:
        warn([f"No label is negative, but the prediction is in {counted(negative, 'row')}. Nothing is clipped at 0."])
    return np.column_stack([predicted, bounds])


def _report(
    path: Path | None, outputs: ExitStack, model: Any, table: Table, parsed: Parsed, assessment: "Assessment"
) -> None:
    if path is not None:
        from probdicom.cli.report.page import render

        page = render(model, parsed, assessment, table.description)
        outputs.enter_context(atomic(path)).write_text(page, encoding="utf-8")


def _conclusion(arguments: Namespace, assessment: "Assessment", written: str) -> list[str]:
    from probdicom.cli.report.verdict import verdict

    return [*verdict(assessment), f"Wrote {written}. {arguments.report or '--report FILE'} says more."]
