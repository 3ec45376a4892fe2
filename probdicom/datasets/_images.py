"""Image classification: scikit-learn's digits, CIFAR-100, and every tenth class of CIFAR-100."""

import tarfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probdicom.datasets._fetch import BAD_FILE, Source, _roots, fetch

IMAGE_TASKS = ("digits", "cifar100-ten", "cifar100")

# The binary edition, because the better-known one is a pickle, which runs code when it is read.
CIFAR100 = Source(
    "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
    "cifar",
    "cifar-100-binary.tar.gz",
    "cifar-100-binary",
    sha256="58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
)
CIFAR100_ROWS = {"train.bin": 50_000, "test.bin": 10_000}
TEN_CLASSES = "cifar100_ten_classes.npz"
_RECORD = np.dtype([("coarse", np.uint8), ("fine", np.uint8), ("pixels", np.uint8, (3, 32, 32))])


class Images(NamedTuple):
    """Images of shape (rows, height, width, channels), and labels from 0."""

    X_train: NDArray[np.uint8]
    y_train: NDArray[np.int64]
    X_test: NDArray[np.uint8]
    y_test: NDArray[np.int64]


def load_images(name: str) -> Images:
    """Load one of `IMAGE_TASKS`, with its fixed split and its pixels as stored: 0 to 16 for digits, else 0 to 255.

    Files are found as by `load_uci`, with the same errors.
    """
    if name not in IMAGE_TASKS:
        raise ValueError(f"Unknown task {name!r}. Choose from: {', '.join(IMAGE_TASKS)}")
    if name == "digits":
        return _digits()
    return _ten_classes() if name == "cifar100-ten" else fetch(CIFAR100, _read_cifar100)


def _digits() -> Images:
    from sklearn.datasets import load_digits  # takes a second to import, and no other loader needs it

    digits = load_digits()
    X, y = digits.images[..., None].astype(np.uint8), digits.target.astype(np.int64)
    test, train = np.split(np.random.default_rng(0).permutation(len(X)), [450])
    return Images(X[train], y[train], X[test], y[test])


def _ten_classes() -> Images:
    """From a file that holds just those classes, if there is one; otherwise out of the whole data set."""
    for path in (root / TEN_CLASSES for root in _roots()):
        if path.exists():
            try:
                return _read_ten_classes(path)
            except (*BAD_FILE, KeyError) as error:
                raise ValueError(f"Cannot use {path}: {error}\nRemove it to use all of CIFAR-100's file.") from error
    X_train, y_train, X_test, y_test = load_images("cifar100")
    train, test = y_train % 10 == 0, y_test % 10 == 0
    return Images(X_train[train], y_train[train] // 10, X_test[test], y_test[test] // 10)


def _read_ten_classes(path: Path) -> Images:
    parts = []
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        for part in ("train", "test"):
            X, y = arrays[f"x_{part}"], arrays[f"y_{part}"]
            expected = (CIFAR100_ROWS[f"{part}.bin"] // 10, 32, 32, 3)
            if X.shape != expected or X.dtype != np.uint8 or y.shape != expected[:1]:
                raise ValueError(f"x_{part} must be uint8 of shape {expected}, with a label for each image")
            parts += [X, _balanced(y, 10, f"y_{part}")]
    return Images(*parts)


def _read_cifar100(path: Path) -> Images:
    files = {name: (path / name).read_bytes() for name in CIFAR100_ROWS} if path.is_dir() else _unpack(path)
    parts = []
    for name, rows in CIFAR100_ROWS.items():
        if name not in files:
            raise ValueError(f"it does not contain {name}")
        _check_size(name, len(files[name]))
        records = np.frombuffer(files[name], _RECORD, rows)
        parts += [records["pixels"].transpose(0, 2, 3, 1).copy(), _balanced(records["fine"], 100, name)]
    return Images(*parts)


def _unpack(path: Path) -> dict[str, bytes]:
    """Into memory, so that no name in the archive ever becomes a path on disk."""
    files = {}
    try:
        with tarfile.open(path, "r:gz") as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in CIFAR100_ROWS and member.isfile() and (file := archive.extractfile(member)):
                    _check_size(name, member.size)
                    files[name] = file.read()
    except tarfile.TarError as error:
        raise ValueError(f"it is not a sound .tar.gz archive ({error})") from error
    return files


def _check_size(name: str, size: int) -> None:
    if size != (expected := CIFAR100_ROWS[name] * _RECORD.itemsize):
        raise ValueError(f"{name} has {size:,} bytes, expected {expected:,}")


def _balanced(labels: np.ndarray, classes: int, name: str) -> NDArray[np.int64]:
    """An extracted file has no checksum, but CIFAR's classes are equally large, and a misread file's are not."""
    if not np.array_equal(np.sort(labels), np.arange(classes).repeat(len(labels) // classes)):
        raise ValueError(f"{name} does not hold equally many of each label from 0 to {classes - 1}")
    return labels.astype(np.int64)
