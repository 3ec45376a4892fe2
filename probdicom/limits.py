"""The most that is read from one file, table or saved model. A file is judged by what it unpacks to."""

from pathlib import Path
from zipfile import ZipFile

MAX_CELLS = 200_000_000
MAX_BYTES = 4_000_000_000
MAX_CELL_CHARACTERS = 10_000_000
# Real data packs up to a few dozen times. Only repetition packs so well that a tiny file could fill the memory.
MAX_EXPANSION, ALWAYS_UNPACKED_BYTES = 200, 100_000_000

IN_PIECES = "Fit on a part that holds the labels, and apply `probdicom predict` to the rest in pieces."


class TooLargeError(ValueError):
    """A file is over a limit."""


def check_bytes(path: Path, unpacked: float, advice: str = IN_PIECES) -> None:
    packed = path.stat().st_size
    if unpacked > MAX_BYTES:
        holds = "unpacks to some" if unpacked > packed else "holds"
        raise TooLargeError(
            f"{path.name} {holds} {unpacked / 1e9:,.1f} GB, and the limit is {MAX_BYTES / 1e9:g} GB. {advice}"
        )
    if unpacked > max(ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * packed):
        raise TooLargeError(
            f"{path.name} unpacks to some {unpacked / 1e6:,.0f} MB or more, "
            f"and the limit is {MAX_EXPANSION} times a file's own size. {advice}"
        )


def check_archive(path: Path, archive: ZipFile, advice: str = IN_PIECES) -> None:
    """The sizes that an archive declares can be trusted: `zipfile` unpacks no more than them."""
    check_bytes(path, sum(member.file_size for member in archive.infolist()), advice)


def check_cells(path: Path, cells: float, advice: str = IN_PIECES) -> None:
    if cells > MAX_CELLS:
        raise TooLargeError(f"{path.name} holds about {cells:,.0f} cells, and the limit is {MAX_CELLS:,}. {advice}")
