"""How many labels a fit and an interval need. It imports nothing heavy, so the command can refuse at once."""

import math

MIN_LABELS, MIN_GROUPS = 5, 3
USUAL_LEVEL = 0.9


def needed_for(level: float) -> int:
    """The fewest independent held-out errors that give a conformal interval at `level`."""
    return max(math.ceil(level / (1 - level) - 1e-6), 1)


def highest_level(count: int) -> float:
    """That which `count` of them support, rounded down for a message."""
    return math.floor(1000 * count / (count + 1)) / 1000


def check_label_count(count: int) -> None:
    if count < MIN_LABELS:
        raise ValueError(
            f"Too few labels: y has {count} labelled rows (n_samples={count}), and fitting needs at least {MIN_LABELS}."
        )
