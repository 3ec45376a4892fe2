"""Writing a file so that an interruption leaves its earlier version whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path of the same name and file system, which replaces `path` if the block succeeds."""
    path = Path(path).resolve()  # through a link, as an ordinary write would go
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path.name}: there is no folder {path.parent}.")
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        partial = Path(folder) / path.name
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        if path.is_file():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
