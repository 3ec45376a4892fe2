"""What a column holds, and whether it is worth reading."""

import re

import numpy as np
import pandas as pd

from probdicom.cli.tables.dates import ORDERS, parse_dates, parse_hours
from probdicom.cli.tables.numbers import parse_numbers
from probdicom.cli.tables.text import Cells, matches
from probdicom.encoding import kinds


def kind_of(name: str, filled: Cells) -> str:
    """number, date, time, category or text, from cells that are not blank."""
    readers = [
        *(("number", parse_numbers, mark) for mark in ".,"),
        *(("date", parse_dates, order) for order in ORDERS),
        ("time", lambda cells, _: parse_hours(cells), ""),
    ]
    attempts = ((kind, parse(filled, convention)) for kind, parse, convention in readers)
    return kinds.kind_of(name, filled.to_pandas(), attempts if matches(filled, r"\d").any() else [])


def why_useless(name: str, kind: str, values: pd.Series, labelled: np.ndarray) -> str | None:
    filled = values.dropna()
    distinct = filled.nunique()
    if distinct == 0:
        return "empty"
    if distinct == 1 and len(filled) == len(values):
        return "constant"
    if values[labelled].isna().all():
        return "empty wherever there is a label"
    if kind == "category" and distinct > 5 and distinct > len(values) / 2:
        return "identifier"
    if kind == "number" and len(filled) > 5 and kinds.are_whole(filled.to_numpy()):
        steps = np.diff(filled)
        if (steps > 0).all() and re.search(r"(id|no|nr|number|index|key|row|#)\W*$", name, re.I):
            return "identifier"
        if (steps == 1).all() and filled.iloc[0] in (0, 1):
            return "row counter (--time keeps it)"
    return None


def suspected_code(values: np.ndarray) -> int | None:
    """A number such as -999 that looks like a code for missing."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 10:
        return None
    for end, inner in ((0, 1), (-1, -2)):
        value, gap = distinct[end], abs(distinct[end] - distinct[inner])
        lone_negative = value < 0 <= distinct[inner] and counts[end] > 2
        far = gap > np.subtract(*np.percentile(distinct, [75, 25]))
        if value % 1 == 0 and (lone_negative or (far and re.fullmatch("-?99+", f"{value:.0f}"))):
            return int(value)
    return None
