"""The largest table that is read, judged before any of it is."""

from pathlib import Path

MAX_CELLS = 200_000_000
MAX_BYTES = 4_000_000_000


def refuse_if_huge(path: Path, size: int, cells: float = 0) -> None:
    advice = "Fit on a part that holds the labels, and apply `probdicom predict` to the rest in pieces."
    if size > MAX_BYTES:
        raise ValueError(f"{path.name} holds {size / 1e9:.1f} GB, and the limit is {MAX_BYTES / 1e9:g} GB. {advice}")
    if cells > MAX_CELLS:
        raise ValueError(f"{path.name} holds about {cells:,.0f} cells, and the limit is {MAX_CELLS:,}. {advice}")
