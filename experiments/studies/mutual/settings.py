"""The supplement's settings and sweeps, as keyword arguments of `Peers.fit`, whose defaults are its full method."""

import argparse
import math
from contextlib import suppress
from typing import Any

SETTINGS: dict[str, dict[str, Any]] = {
    "full": {},
    "mutual": dict(parameter_diversity=0, feature_diversity=0),
    "independent": dict(parameter_diversity=0, feature_diversity=0, distillation=0),
    "param-kl": dict(feature_diversity=0, parameter_distance="kl"),
    "param-ot": dict(feature_diversity=0, parameter_distance="ot"),
    **{f"feature-{kind}": dict(parameter_diversity=0, feature_distance=kind) for kind in ("l1", "l2", "kl", "fused")},
}
# The setting that is varied, which is also the supplement's winner; its own value; the values tried; and the table.
SWEEPS = {
    "temperature": ("full", 3, (1, 2, 3, 4, 5), "Table A.3"),
    "alpha": ("param-ot", 1, (0.1, 1, 2, 5, 10), "Table A.4"),
    "beta": ("feature-fused", 2, (0.1, 1, 2, 5, 10), "Table A.5"),
}
KEYWORDS = {"temperature": "temperature", "alpha": "parameter_diversity", "beta": "feature_diversity"}


def expand(text: str) -> list[str]:
    """The settings that one word of --settings stands for. A sweep's middle is an ordinary setting, run once."""
    if text in SETTINGS:
        return [text]
    name, _, value = text.removeprefix("sweep-").partition("=")
    if name not in SWEEPS or bool(value) == text.startswith("sweep-"):
        choices = [*SETTINGS, *(f"sweep-{name}" for name in SWEEPS), *(f"{name}=VALUE" for name in SWEEPS)]
        raise argparse.ArgumentTypeError(f"unknown setting {text!r}. Choose from: {', '.join(choices)}")
    base, own, values, _ = SWEEPS[name]
    return [base if point == own else f"{name}={point:g}" for point in ([positive(value)] if value else values)]


def terms(setting: str) -> dict[str, Any]:
    name, _, value = setting.partition("=")
    return SETTINGS[SWEEPS[name][0]] | {KEYWORDS[name]: float(value)} if value else SETTINGS[name]


def positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a positive number, not {text!r}")
