"""The three or four lines that the command ends with, and that the page and a notebook begin with.

They state one error, the one to expect on the blanks, and judge the model by that alone. `details.py` has the rest.
"""

import numpy as np

from probdicom.analysis.assess import Assessment
from probdicom.analysis.report.summary import Summary
from probdicom.messages import count_cautions, counted, number, percent, quoted

_MIN_GAIN = 0.02  # the share by which an error must be lower to count; a smaller gain is of no use even if it is real
# If more than this share of the unlabelled rows carry a caution, the verdict says that its error leaves them out, and
# suggests dropping a column. Fewer are outliers, which the held-out labels have too.
_MANY_CAUTIONS_SHARE = 0.1
_NAMED_ROWS = 10  # of wild labels; the page lists more


def verdict(summary: Summary) -> list[str]:
    """The error to expect, how it was found and what the intervals promise, the likelihood, and anything to check."""
    lines = [_headline(summary) + _on_siblings(summary.assessment), _evidence(summary), _likelihood(summary)]
    if summary.exceedance:
        lines.append(summary.exceedance)
    if concerns := _concerns(summary):
        lines.append(f"To check: {' '.join(concerns)}")
    return lines


def _headline(summary: Summary) -> str:
    assessment, target = summary.assessment, quoted([summary.target])
    rmse, mean_rmse = assessment.rmse_to_expect
    rows = "the blanks" if assessment.unlabelled else "rows of new clumps" if assessment.matched_folds else "new rows"
    figures = f"expect an error (RMSE) of {number(rmse)} on {rows}, against the mean's {number(mean_rmse)}"
    gain = 1 - rmse / mean_rmse if mean_rmse else 0.0
    if gain < _MIN_GAIN:
        advice = f"Do not rely on it{_where_it_fails(assessment)}."
        return f"The model is no better than the mean at predicting {target}: {figures}. {advice}"
    if not assessment.beats_mean:
        return f"The model may be no better than the mean at predicting {target}: {figures}, a gap that may be chance."
    claim = f"The model predicts {target} with {percent(gain)} less error than the mean does: {figures}."
    if (cautioned := np.count_nonzero(assessment.cautions)) > _MANY_CAUTIONS_SHARE * assessment.unlabelled:
        share = percent(cautioned / assessment.unlabelled)
        return f"{claim} But {share} of the blanks are unlike the labelled rows, and their error may be far larger."
    return claim


def _where_it_fails(assessment: Assessment) -> str:
    """The end of "Do not rely on it", which spares the rows on which the verdict states a lower error."""
    where = " for new clumps" if _on_siblings(assessment) else ""
    return where + (" where no other target is known" if gain_from_other_targets(assessment) else "")


def _on_siblings(assessment: Assessment) -> str:
    """The second error of a fit to clumps with no blanks. It is in the first line, which `predict` repeats."""
    if assessment.sibling_rmse is None or assessment.unlabelled:
        return ""
    return f" On more rows of the labelled clumps, expect {number(assessment.sibling_rmse)}."


def _evidence(summary: Summary) -> str:
    """How the labels were held out, what other targets gain, and how many labels their intervals held."""
    assessment = summary.assessment
    source = f"That comes from {counted(len(assessment.held_out.rows), 'label')}, held out {held_out_by(summary)}"
    if assessment.expected_error:
        source += ", and allows for how the blanks differ from them"
    sentences = [f"{source}."]
    if further := gain_from_other_targets(assessment):
        helped = len(assessment.other_target_ratios)
        sentences.append(
            f"On the {helped:,} of {counted(assessment.unlabelled, 'blank')} that have another target, "
            f"that lowers the error by a further {percent(further)}."
        )
    sentences.append(
        f"The {assessment.level * 100:g} % intervals held {percent(assessment.coverage())} of the held-out labels."
    )
    if assessment.too_narrow:
        sentences.append("That is too few: errors differ from fold to fold, so the intervals may fail on new rows too.")
    return " ".join(sentences)


def gain_from_other_targets(assessment: Assessment) -> float:
    """The share by which other targets lower the error on the blanks that have them, or 0 if it is negligible."""
    factors = assessment.other_target_ratios
    gain = 1 - float(np.sqrt(np.mean(factors**2))) if len(factors) else 0.0
    return gain if gain >= _MIN_GAIN else 0.0


def held_out_by(summary: Summary) -> str:
    """The end of a sentence that starts "The labels were held out"."""
    if summary.assessment.matched_folds:
        return f"{summary.assessment.matched_folds}, since they come in clumps"
    return summary.held_out_by or "at random"


def _likelihood(summary: Summary) -> str:
    """The likelihood's name, and what it means for the predictions."""
    assessment, likelihood = summary.assessment, summary.assessment.likelihood
    sentences, masses = [f"Likelihood: {likelihood.name}."], [f"{mass:g}" for mass in likelihood.masses]
    if likelihood.name == "bernoulli":
        chance = "the chance of a 1" if masses == ["0", "1"] else "their mean, weighted by their chances"
        return f"{sentences[0]} Every label is {masses[0]} or {masses[1]}, and each prediction is {chance}."
    if assessment.wild.any():
        rows = summary.rows_of(assessment.wild)
        named = ", ".join(map(str, rows[:_NAMED_ROWS])) + (" and more" if len(rows) > _NAMED_ROWS else "")
        where = f"rows {named}" if len(rows) > 1 else f"row {named}"
        sentences.append(f"It does not learn from {counted(len(rows), 'wild label')}, in {where}.")
    if masses:
        sentences.append(f"Each row has a chance of being exactly {' or '.join(masses)}.")
    if not likelihood.is_linear:
        sentences.append("The labels are skewed, so the intervals are lopsided.")
    if bound := _inferred_bound(summary):
        sentences.append(bound)
    return " ".join(sentences if len(sentences) > 1 else [*sentences, "The labels are modelled as they are written."])


def _inferred_bound(summary: Summary) -> str:
    """A sentence on a bound that the user did not give, and on how to lift it; or ""."""
    assessment, open_bounds = summary.assessment, "bounds=(None, None)"
    none = "no regular one" if assessment.wild.any() else "none"
    if summary.ceiling_was_inferred:
        why = f"The labels crowd toward {assessment.likelihood.bounds[1]:g} and {none} is above it"
        return f"{why}, so predictions and bounds stop there. {summary.advice('--max none', open_bounds)} allows more."
    if summary.floor_was_inferred:
        why = "Some labels are too low to detect" if (assessment.side < 0).any() else "The labels look like amounts"
        lift = summary.advice("--min none", open_bounds)
        return f"{why} and {none} is negative, so predictions and bounds stop at 0. {lift} allows less."
    return ""


def _concerns(summary: Summary) -> list[str]:
    assessment = summary.assessment
    concerns = count_cautions(assessment.cautions, assessment.unlabelled, "blank row")
    if np.count_nonzero(assessment.cautions) > _MANY_CAUTIONS_SHARE * assessment.unlabelled:
        concerns.append(f"If a column should not matter, {summary.advice('pass it to --ignore', 'leave it out')}.")
    if len(assessment.suspects):
        first, *others = summary.rows_of(assessment.suspects)
        more = f", and so may {counted(len(others), 'other')}" if others else ""
        concerns.append(f"The label in row {first} may be wrong{more}.")
    if assessment.rows_in_sequence and not (summary.held_out_by or assessment.matched_folds):
        concerns.append(
            "Neighbouring rows have similar labels. If they follow each other in time or share a subject, "
            f"the error will be larger: pass {summary.advice('--time or --group', 'time or groups to fit')}."
        )
    to_beat = (1 - _MIN_GAIN) * min(assessment.rmse("model"), assessment.rmse("mean"))
    if assessment.linear_wins and assessment.rmse("linear") < to_beat:
        concerns.append("Plain ridge regression does better on the held-out labels.")
    return concerns
