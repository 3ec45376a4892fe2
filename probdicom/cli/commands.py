"""fill, fit and predict. Whatever can be refused is refused before PyTorch loads and the fit starts."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import probdicom
from probdicom.files import atomic
from probdicom.tables.reading import Reading, Recipe, added_names, read_labelled, read_like
from probdicom.tables.table import Table
from probdicom.tables.text import counted, quoted
from probdicom.tables.values import Conventions
from probdicom.tables.writing import check_writable, write_table

if TYPE_CHECKING:
    from probdicom.report.assessment import Assessment


def fill(arguments: Namespace) -> None:
    table, reading = _read_labelled(arguments)
    names = added_names(reading.recipe.target)
    check_writable(table, arguments.out, names)
    model, assessment = _fit(arguments, table, reading)

    values, held_out = _predictions(model, reading.inputs, arguments.level), assessment.held_out
    values[held_out.rows] = np.column_stack([held_out.predicted, held_out.lower, held_out.upper])
    with ExitStack() as outputs:  # neither replaces an earlier file until both are written
        out = outputs.enter_context(atomic(arguments.out))
        _warn(write_table(table, out, names, _rounded(values, model.held_out_rmse_), reading.mark))
        _report(arguments.report, outputs, model, table, reading, assessment)
    filled = (
        counted(assessment.blanks, "blank") if assessment.blanks else "its labels alone, as the target has no blank"
    )
    _conclude(arguments, assessment, f"{arguments.out}, with predictions for {filled}")


def fit(arguments: Namespace) -> None:
    table, reading = _read_labelled(arguments)
    model, assessment = _fit(arguments, table, reading)
    with ExitStack() as outputs:
        model.save(outputs.enter_context(atomic(arguments.out)), notes=reading.recipe.to_notes())
        _report(arguments.report, outputs, model, table, reading, assessment)
    _conclude(arguments, assessment, f"the model {arguments.out}")


def predict(arguments: Namespace) -> None:
    _check_destinations([arguments.out], [arguments.table, arguments.model])
    if not arguments.model.is_file():
        raise ValueError(f"There is no model file {arguments.model}.")
    model = probdicom.load(arguments.model)
    try:
        recipe = Recipe.from_notes(model.notes_)
    except (KeyError, TypeError):
        raise ValueError(
            f"{arguments.model.name} does not say how to read a table. Save a model with `probdicom fit`, "
            "or apply this one in Python, through probdicom.load."
        ) from None
    table = Table(arguments.table, list(recipe.kinds), arguments.sheet)
    names = added_names(recipe.target)
    check_writable(table, arguments.out, names)
    reading = read_like(table, recipe, _conventions(arguments))
    _describe(table, reading)
    table.release()

    values = _predictions(model, reading.inputs, arguments.level)
    with atomic(arguments.out) as out:
        _warn(write_table(table, out, names, _rounded(values, model.held_out_rmse_), reading.mark))
    _print(
        f"The model's held-out error (RMSE) was {model.held_out_rmse_:.4g}, on rows like those that it learned from."
    )
    _print(f"Wrote {arguments.out}, with predictions for {counted(len(values), 'row')}.")


def _read_labelled(arguments: Namespace) -> tuple[Table, Reading]:
    _check_destinations([arguments.out, *filter(None, [arguments.report])], [arguments.table])
    table = Table(arguments.table, [arguments.target], arguments.sheet)
    conventions = _conventions(arguments)
    reading = read_labelled(table, arguments.target, conventions, arguments.ignore, arguments.group, arguments.time)
    labels = int(np.isfinite(reading.labels).sum())
    if arguments.level > labels / (labels + 1):  # the most that a conformal interval can promise
        most = np.floor(1000 * labels / (labels + 1)) / 1000
        raise ValueError(f"{labels} labels cannot support a level of {arguments.level:g}. Pass --level {most} or less.")
    table.release()
    return table, reading


def _fit(arguments: Namespace, table: Table, reading: Reading) -> tuple[Any, "Assessment"]:
    _describe(table, reading)
    from probdicom.report.assessment import assess

    model = probdicom.DiCoMRegressor(
        random_state=arguments.seed, device=arguments.device, effort=arguments.effort, verbose=True
    )
    model.fit(reading.inputs, reading.labels, groups=reading.groups)
    return model, assess(model, reading, table.row_numbers, arguments.level)


def _predictions(model: Any, inputs: pd.DataFrame, level: float) -> np.ndarray:
    """The prediction and its bounds, (rows, 3). It lies midway between them, which spares a second pass."""
    bounds = model.predict_interval(inputs, level)
    return np.column_stack([bounds.mean(1), bounds])


def _rounded(values: np.ndarray, error: float) -> np.ndarray:
    """To six digits, or more if the error is so small that they would add to it."""
    spread = np.abs(values).max() / error if error > 0 else np.inf
    digits = int(np.clip(np.log10(max(spread, 1)) + 4, 6, 15))
    return np.fromiter((float(f"{value:.{digits}g}") for value in values.flat), float).reshape(values.shape)


def _report(
    path: Path | None, outputs: ExitStack, model: Any, table: Table, reading: Reading, assessment: "Assessment"
) -> None:
    if path is not None:
        from probdicom.report.page import render

        page = render(model, reading, assessment, table.description)
        outputs.enter_context(atomic(path)).write_text(page, encoding="utf-8")


def _conventions(arguments: Namespace) -> Conventions:
    return Conventions(arguments.missing, {"point": ".", "comma": ","}.get(arguments.decimal), arguments.dates)


def _check_destinations(outputs: list[Path], inputs: list[Path]) -> None:
    if len({out.resolve() for out in outputs}) < len(outputs):
        raise ValueError("--out and --report name the same file.")
    for out in outputs:
        folder = out.resolve().parent
        if out.exists() and not out.is_file():
            raise ValueError(f"Cannot write {out}: it is not a file.")
        if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
            raise ValueError(f"Writing {out} would replace an input. Choose another name.")
        if not folder.is_dir():
            raise ValueError(f"Cannot write {out}: there is no folder {out.parent}.")
        if not os.access(folder, os.W_OK) or (out.exists() and not os.access(out, os.W_OK)):
            raise ValueError(f"Cannot write {out}: it or its folder is read-only.")


def _describe(table: Table, reading: Reading) -> None:
    print(f"Read {table.description}.", file=sys.stderr)
    for role, names in reading.account.items():
        print(f"  {role}: {quoted(names, 25)}", file=sys.stderr)
    _warn(reading.warnings)


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def _conclude(arguments: Namespace, assessment: "Assessment", written: str) -> None:
    from probdicom.report.verdict import verdict

    for line in verdict(assessment):
        _print(line)
    _print(f"Wrote {written}" + (f", and {arguments.report}." if arguments.report else ". --report FILE says more."))


def _print(line: str) -> None:
    """A name that the terminal cannot show must not fail a run that has finished."""
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding))
