"""The report: one HTML file with no script, which loads nothing."""

from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from probdicom import __version__
from probdicom.cli.report.assessment import Assessed, Assessment
from probdicom.cli.report.figure import predicted_against_observed
from probdicom.cli.report.importance import importances
from probdicom.cli.report.verdict import gain_from_blanks, number, percent, verdict
from probdicom.cli.tables.reading import Parsed

LISTED = 15  # rows of any one table on the page


def render(fits: list[Assessed], source: str) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"number": number, "percent": percent, "cell": _cell}
    template = environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
    return template.render(targets=[_facts(*own) for own in fits], source=source, version=__version__, listed=LISTED)


def _facts(model: Any, parsed: Parsed, assessment: Assessment) -> tuple[Any, ...]:
    """In the order in which the page unpacks them."""
    errors = {
        name: (assessment.rmse(name), np.average(np.abs(errors), weights=assessment.weight))
        for name, errors in assessment.errors.items()
    }
    return (
        assessment,
        parsed,
        verdict(assessment),
        errors,
        predicted_against_observed(assessment),
        _coverage(assessment),
        pd.DataFrame(model.views_).sort_values("weight", ascending=False),
        gain_from_blanks(assessment.gain),
        importances(model, parsed.inputs),
        _cautions(assessment),
    )


def _coverage(assessment: Assessment) -> list[dict[str, Any]]:
    """Over all labels and by thirds of the prediction, which calibration does not force to agree."""
    order = np.argsort(assessment.held_out.predicted, kind="stable")
    parts = {"all": order}
    if len(order) >= 30:
        parts |= zip(["lowest third", "middle third", "highest third"], np.array_split(order, 3), strict=True)
    return [
        {"name": name, "labels": len(part), "share": assessment.coverage(part), "width": assessment.width(part)}
        for name, part in parts.items()
    ]


def _cautions(assessment: Assessment) -> list[tuple[str, np.ndarray]]:
    """Each reason and the numbers of its rows, the commonest first."""
    marked = np.flatnonzero(assessment.cautions)
    reasons = pd.Series(assessment.row_numbers[marked]).groupby(assessment.cautions[marked])
    return sorted(((reason, rows.to_numpy()) for reason, rows in reasons), key=lambda pair: -len(pair[1]))


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "missing"
    return f"{value:.12g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
