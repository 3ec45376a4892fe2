"""A row's departures in the user's words."""

from collections.abc import Sequence

import numpy as np

from probdicom.blanks.familiar import Departures

_NAMED = 3


def cautions(departures: Departures, names: Sequence[object]) -> np.ndarray:
    """For each row, "" or its gravest reason. An array's columns are named by their positions."""
    spelt = np.array([repr(name) if isinstance(name, str) else f"column {name}" for name in names], dtype=object)
    reasons = np.full(len(departures.lacking), "", dtype=object)
    for columns, reason in (
        (departures.odd, "unlike any labelled row, most of all in "),
        (departures.unseen, "unseen category in "),
        (departures.outside, "outside the labelled range of "),
    ):
        reasons[columns >= 0] = reason + spelt[columns[columns >= 0]]
    for row in np.flatnonzero(departures.lacking.any(1) & (departures.outside < 0)):
        lacked = spelt[departures.lacking[row]]
        more = f" and {len(lacked) - _NAMED} more" if len(lacked) > _NAMED else ""
        reasons[row] = f"missing {', '.join(lacked[:_NAMED])}{more}, unlike the labelled rows"
    return reasons
