"""Held-out predictions against their labels. The figure holds no text of the user's."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from probdicom.cli.report.assessment import covered


def predicted_against_observed(held_out: Any) -> str:
    """A PNG, as a data URL."""
    figure = Figure(figsize=(5, 4.2), layout="constrained")
    axes = figure.subplots()
    inside = covered(held_out)
    size = np.clip(6000 / len(inside), 3, 22)
    for keep, colour, marker, label in [
        (inside, "#2166ac", "o", "inside its interval"),
        (~inside, "#d95f02", "^", "outside"),
    ]:
        x, y = held_out.observed[keep], held_out.predicted[keep]
        axes.scatter(x, y, size, colour, marker=marker, alpha=0.7, linewidths=0, label=label)
    both = np.concatenate([held_out.observed, held_out.predicted])
    axes.plot(*[[both.min(), both.max()]] * 2, color="0.4", linewidth=1, zorder=0, label="exact")
    axes.set(xlabel="observed", ylabel="predicted, held out")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, markerscale=np.sqrt(30 / size))
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=160, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
