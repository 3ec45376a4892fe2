"""suggest and estimate. Each returns the lines for stdout."""

import warnings
from argparse import Namespace
from itertools import count, product

import numpy as np
import pandas as pd

import probdicom
from probdicom.cli import steps
from probdicom.cli.tables.added import is_priority
from probdicom.cli.tables.labels import Labels, can_learn, read_weights
from probdicom.cli.tables.reading import Parsed, priority_name
from probdicom.cli.tables.table import Table
from probdicom.cli.tables.text import tidy
from probdicom.cli.tables.values import Parser
from probdicom.cli.tables.writing import check_new, check_writable, write_new, write_table
from probdicom.files import atomic
from probdicom.messages import counted, estimate_with_interval, quoted, rows_above

_WHOLE, _NO_VALUE = "(all)", "(blank)"
_INTERVALS = [["mean", "lower", "upper"]]
_INTERVALS += [[name, f"{name}_lower", f"{name}_upper"] for name in ("total", "share_above", "count_above")]
_RANK = r"\d+([.,]0*)?"  # as `suggest` writes it, or as a program that holds it as a float saves it again
_NAMED_ROWS = 10
_SHOWN = 20  # groups on the screen; the file has them all


def suggest(arguments: Namespace) -> list[str]:
    table, parsed = steps.read(arguments, [arguments.out], needs_labels=False)
    targets, is_blank = parsed.recipe.targets, np.isnan(parsed.all_labels)
    scarcest = int(is_blank.sum(0).argmax())  # the target that the picks serve, if the targets' blanks differ
    pending = _pending(table, targets, is_blank) & is_blank[:, scarcest]
    blanks, free = int(is_blank[:, scarcest].sum()), int((is_blank[:, scarcest] & ~pending).sum())
    if not blanks:
        has = "has" if len(targets) == 1 else "have"
        raise ValueError(f"{quoted(targets)} {has} no blanks, so there is nothing left to measure.")
    if not free:
        raise ValueError(
            f"Every blank in {targets[scarcest]!r} is pending: an earlier round suggested it. "
            "To choose among them again, clear their cells in the priority columns."
        )
    names = _next_priority_names(table, targets)
    check_writable(table, arguments.out, names)
    steps.describe(table, parsed)
    table.release()

    learned = all(can_learn(labels.exact) for labels in parsed.targets)
    model = steps.fitted(arguments, parsed) if learned else steps.estimator(arguments, parsed)
    aim = {"goal": arguments.goal, "above": next(iter(arguments.above), None)} if learned else {}
    with warnings.catch_warnings(record=True) as caught:
        picks = model.suggest(
            parsed.inputs, min(arguments.count, free), steps.labels(parsed)[0], pending=pending, **aim
        )
    steps.add_findings(parsed, [str(warning.message) for warning in caught])
    priority = pd.Series(1 + np.arange(len(picks)), picks, "Int64").reindex(range(len(is_blank)))
    columns = {name: priority.where(lacks).array for name, lacks in zip(names, is_blank.T, strict=True)}
    with atomic(arguments.out) as out:
        steps.warn(write_table(table, out, columns, parsed.mark))

    lines = [] if learned else ["There are too few distinct labels to learn from, so the picks spread over the inputs."]
    if learned and (arguments.goal or arguments.above):
        lines.append(_aim(arguments, parsed.targets[0], table.row_numbers))
    if (is_blank != is_blank[:, :1]).any():
        lines.append(f"The picks serve {targets[scarcest]!r}, which has the most blanks.")
    if pending.any():
        waiting = counted(int(pending.sum()), "pending row")
        lines.append(
            f"The picks allow for {waiting}, suggested before and still blank: {_rows(table.row_numbers[pending])}"
        )
    if arguments.count > free:
        lines.append(
            f"The table has only {counted(free, 'other blank' if pending.any() else 'blank')}, so all are ranked."
        )
    ranks = "ranks" if len(names) == 1 else "rank"
    return [
        *lines,
        f"Measure {quoted(targets)} next in {_rows(table.row_numbers[picks])}",
        f"Wrote {arguments.out}, in which {quoted(names)} {ranks} {len(picks):,} of {counted(blanks, 'blank')}.",
    ]


def estimate(arguments: Namespace) -> list[str]:
    table, parsed = steps.read(arguments, [arguments.out])
    check_new(table, arguments.out)
    parser, targets = Parser(table, parsed.recipe.conventions), parsed.recipe.targets
    by = None if arguments.by is None else _groups(parser, arguments.by, parsed)
    weight = None if arguments.weight is None else read_weights(parser, arguments.weight)
    steps.describe(table, parsed)
    table.release()
    model, limits = steps.fitted(arguments, parsed), steps.limits(arguments, len(targets))
    with warnings.catch_warnings(action="ignore", category=probdicom.DataWarning):  # the notes below say the same
        found = model.estimate(
            parsed.inputs, steps.labels(parsed)[0], by, arguments.level, weight, margins=True, above=limits
        )
    frames = {target: _rounded(found.loc[target] if len(targets) > 1 else found) for target in targets}
    taken = [*found.columns, *["target"] * (len(targets) > 1)]
    name = "group" if by is None else f"by {by.name}" if by.name in taken else by.name
    written = pd.concat(frames, names=["target", name]) if len(targets) > 1 else frames[targets[0]].rename_axis(name)
    with atomic(arguments.out) as out:
        steps.warn(write_new(table, out, written.reset_index(), parsed.mark))

    lines = []
    for index, (target, frame) in enumerate(frames.items()):
        limit = limits[index] if limits else None
        lines.append(f"{target!r}, with {arguments.level * 100:g} % intervals:")
        lines += [_line(group, row, limit, arguments.weight) for group, row in frame.head(_SHOWN).iterrows()]
        if (unpromised := int(frame.note.str.contains("no promise").sum())) and len(frame) > _SHOWN:
            lines.append(
                f"{counted(unpromised, 'interval')} of {len(frame):,} come with no promise: see the column 'note'."
            )
    groups = "" if by is None else f" and {counted(len(frame) - 1, 'group')}"
    return [*lines, f"Wrote {arguments.out}, with the whole table{groups}."]


def _pending(table: Table, targets: list[str], is_blank: np.ndarray) -> np.ndarray:
    """Which rows have a rank in an earlier priority column of a target, and still no label of it."""
    pending = np.zeros(len(is_blank), bool)
    for (index, name), (target, lacks) in product(enumerate(table.names), zip(targets, is_blank.T, strict=True)):
        if is_priority(name, tidy(target)):
            has_rank = pd.Series(table.cells(index).to_numpy()).str.fullmatch(_RANK, na=False).to_numpy(bool)
            pending |= has_rank & lacks
    return pending


def _next_priority_names(table: Table, targets: list[str]) -> list[str]:
    """Each target's column for the first round that the table has none of."""
    rounds = ([priority_name(target, turn) for target in targets] for turn in count(1))
    return next(names for names in rounds if not any(tidy(name) in table.names for name in names))


def _aim(arguments: Namespace, labels: Labels, row_numbers: np.ndarray) -> str:
    """What the picks are for, and where the labels stand on that."""
    if arguments.above:
        (limit,) = arguments.above
        above = int(np.where(labels.side > 0, labels.values >= limit, labels.exact > limit).sum())
        known = counted(int(np.isfinite(labels.values).sum()), "label")
        return (
            f"The picks are to settle which rows are above {limit:.12g}. So far that is true of {above:,} of {known}."
        )
    sign, best = (1, "highest") if arguments.goal == "max" else (-1, "lowest")
    row = np.nanargmax(np.where(sign * labels.side >= 0, sign * labels.values, np.nan))
    label = f"{'<' * int(labels.side[row] < 0)}{'>' * int(labels.side[row] > 0)}{labels.values[row]:.12g}"
    return f"The picks look for the {best} values. The {best} so far is {label}, in row {row_numbers[row]}."


def _rows(numbers: np.ndarray) -> str:
    named = ", ".join(map(str, numbers[:_NAMED_ROWS])) + ", …" * (len(numbers) > _NAMED_ROWS)
    return f"{'rows' if len(numbers) > 1 else 'row'} {named}"


def _rounded(found: pd.DataFrame) -> pd.DataFrame:
    """One target's estimates, with no more digits than their intervals call for, and the whole table named first."""
    found = found.set_axis([_WHOLE, *found.index[1:]])
    for columns in _INTERVALS:
        if columns[0] in found:
            margins = (found[columns[2]] - found[columns[1]]).fillna(0).to_numpy()
            is_exact = margins <= 0  # such a group keeps all its digits, so it is rounded apart from the others
            for rows in is_exact, ~is_exact:
                if rows.any():
                    values = found.loc[rows, columns]
                    rounded = steps.rounded(values.fillna(0).to_numpy(), margins[rows].min())
                    found.loc[rows, columns] = np.where(values.isna(), np.nan, rounded)
    return found


def _groups(parser: Parser, name: str, parsed: Parsed) -> pd.Index:
    index = parser.table.find(name)
    if parser.table.names[index] in map(tidy, parsed.recipe.targets):
        raise ValueError(f"{name!r} is the target, so its blanks cannot be grouped by it.")
    values = parser.read(index, "category", labels=parsed.all_labels).values
    order = np.arange(len(values.categories))
    if (kind := parser.kind(index)) in ("number", "date"):  # 2 before 10
        order = pd.Series(parser.read(index, kind).values).groupby(values, observed=False).first().rank().argsort()
    names = pd.unique(np.array([*values.categories[order], _NO_VALUE], object))
    return pd.CategoricalIndex(values.set_categories(names).fillna(_NO_VALUE), name=parser.table.names[index])


def _line(group: str, row: pd.Series, limit: float | None, weight_name: str | None) -> str:
    mean, total = (estimate_with_interval(*row[columns]) for columns in _INTERVALS[:2])
    parts = [f"mean {mean}, total {total}"]
    if limit is not None:
        parts.append(rows_above(limit, row[_INTERVALS[2]], row[_INTERVALS[3]], weight_name))
    parts += [f"{counted(row['labels'], 'label')} in {counted(row['rows'], 'row')}", row.note]
    return f"  {group if group in (_WHOLE, _NO_VALUE) else quoted([group])}: {'; '.join(filter(None, parts))}"
