"""Writing a file so that an interruption leaves its earlier version whole."""

import errno
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX, _LOCK = ".partial-", ".in-use"


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path of the same name and file system, which replaces `path` if the block succeeds."""
    path = followed(path)
    with staged(path) as partial:
        mode = (path if path.is_file() else partial).stat().st_mode  # some libraries write their files as 0600
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        partial.chmod(mode)
        partial.replace(path)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """An empty file of that name in a folder beside `path`. The folder is removed afterwards."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path.name}: there is no folder {path.parent}.")
    _clear_abandoned(path)
    folder = path.with_name(_PREFIX + secrets.token_hex(4))
    lock = FileLock(folder / _LOCK)
    try:
        # On Windows, mkdtemp can hang in a read-only folder, and what is moved out of its folders stays private.
        folder.mkdir()
        with suppress(OSError, NotImplementedError):  # a file system without locks, where nothing is cleared either
            lock.acquire()
        (partial := folder / path.name).touch()
        yield partial
    except OSError as error:
        about = Path(str(error.filename or folder))
        if error.errno and about.is_relative_to(folder):  # the user knows the file by its final name
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)


def check_replaceable(path: Path) -> None:
    """Raise now the OSError that `atomic` would after long work. Permissions alone do not tell, on Windows."""
    path = followed(path)
    with staged(path), suppress(FileNotFoundError):
        path.open("rb+").close()


def followed(path: str | os.PathLike[str]) -> Path:
    """Where an ordinary write would go, through any links."""
    real = Path(os.path.realpath(path))
    if any(part.is_symlink() for part in (real, *real.parents)):
        raise OSError(errno.ELOOP, "A loop of symbolic links", str(path))
    return real


def _clear_abandoned(path: Path) -> None:
    """Remove what killed runs staged for `path`. A run that is still alive holds its lock."""
    for partial in list(path.parent.glob(f"{_PREFIX}*/{glob.escape(path.name)}")):
        with suppress(OSError, NotImplementedError):
            with FileLock(partial.parent / _LOCK, timeout=0):
                pass
            shutil.rmtree(partial.parent)
