"""The few sentences that the command ends with and the page begins with."""

import math

import numpy as np

from probdicom.cli.report.assessment import Assessment, covered
from probdicom.cli.tables.text import counted, quoted

_LEAST_GAIN = 0.02
_MANY_UNLIKE = 0.1  # fewer are outliers, and no reason to drop a column


def verdict(assessment: Assessment) -> list[str]:
    held_out, unlike = assessment.held_out, len(assessment.unlike.rows)
    model, linear, mean = (number(assessment.rmse(name)) for name in ("model", "linear", "mean"))
    lines = [
        headline(assessment),
        f"Held-out error (RMSE) on {counted(len(held_out.rows), 'label')}, {assessment.held_out_by}: {model}. "
        f"A linear model's is {linear}, and the mean's {mean}.",
        f"The {assessment.level * 100:g} % intervals hold {percent(covered(held_out).mean())} of those labels, "
        f"and are {number(np.mean(held_out.upper - held_out.lower))} wide on average.",
    ]
    if assessment.too_narrow:
        lines.append("That is too few: errors differ from fold to fold, so the intervals may fail on new rows too.")
    if assessment.linear_wins and assessment.rmse("linear") < (1 - _LEAST_GAIN) * assessment.rmse("model"):
        lines.append("A linear model does better here.")
    if unlike:
        cause = f", mostly in {quoted([assessment.unlike.cause])}" if assessment.unlike.cause else ""
        many = unlike > _MANY_UNLIKE * assessment.blanks
        lines.append(
            f"{unlike:,} of {counted(assessment.blanks, 'blank row')} {'is' if unlike == 1 else 'are'} unlike any "
            f"labelled row{cause}. Errors there may be larger than the intervals say."
            + (" If that column should not matter, pass it to --ignore." if cause and many else "")
        )
    if len(assessment.suspects):
        first = assessment.row_numbers[held_out.rows[assessment.suspects[0]]]
        lines.append(
            f"{counted(len(assessment.suspects), 'label')} may be wrong. The least expected is in row {first}."
        )
    if assessment.rows_in_sequence:
        lines.append(
            "Neighbouring rows have similar labels. If they follow each other in time or share a subject, "
            "these errors are too low: pass --time or --group."
        )
    return lines


def number(value: float, digits: int = 3) -> str:
    """To `digits` significant digits, but with every digit before the point."""
    if value == 0 or not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def percent(share: float) -> str:
    """Never rounded up to all."""
    return f"{min(share * 100, 99) if share < 1 else share * 100:.0f} %"


def headline(assessment: Assessment) -> str:
    target, gain = quoted([assessment.target]), 1 - assessment.rmse("model") / assessment.rmse("mean")
    if gain < _LEAST_GAIN:
        return f"The model is no better than the mean at predicting {target}. Do not rely on its predictions."
    if not assessment.beats_mean:
        return (
            f"The model may be no better than the mean at predicting {target}: its error is {percent(gain)} lower, "
            "but chance could explain that."
        )
    return f"The model predicts {target} with {percent(gain)} less error than the mean does."
