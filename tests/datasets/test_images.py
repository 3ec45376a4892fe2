import hashlib
import io
import tarfile
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits

from probdicom.datasets import DataUnavailableError, _images, load_images
from probdicom.datasets._images import CIFAR100


@pytest.fixture(autouse=True)
def _small_and_local(monkeypatch, server):
    monkeypatch.setattr(_images, "CIFAR100", replace(_images.CIFAR100, url=f"{server.url}/cifar", sha256=None))
    monkeypatch.setattr(_images, "CIFAR100_ROWS", {"train.bin": 200, "test.bin": 100})


def records(rows):
    """Two labels, then the red, green and blue planes by rows. Each image has its label as one green pixel."""
    content = bytearray(rows * 3074)
    for row in range(rows):
        label = 7 * row % 100
        content[row * 3074 : row * 3074 + 2] = label // 5, label
        content[row * 3074 + 2 + 1024 + 32 * 3 + 5] = label
    return bytes(content)


def archive(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"cifar-100-binary/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


FILES = {"train.bin": records(200), "test.bin": records(100), "fine_label_names.txt": b"apple\n"}


def test_cifar100_is_downloaded_once_and_never_extracted(server, cache):
    server.body = archive(FILES)
    load_images("cifar100")
    X, y, X_test, y_test = load_images("cifar100")
    assert server.requests == 1
    assert [path.name for path in (cache.parent / "cifar").iterdir()] == ["cifar-100-binary.tar.gz"]
    assert (X.shape, X.dtype, X_test.shape, y_test.dtype) == ((200, 32, 32, 3), np.uint8, (100, 32, 32, 3), np.int64)
    np.testing.assert_array_equal(y, 7 * np.arange(200) % 100)
    np.testing.assert_array_equal(X[:, 3, 5, 1], y)
    assert X.sum() == y.sum()


def test_another_archive_is_refused_with_both_sums_and_a_way_on(server, monkeypatch):
    monkeypatch.setattr(_images, "CIFAR100", replace(_images.CIFAR100, sha256=CIFAR100.sha256))
    server.body = archive(FILES)
    found = hashlib.sha256(server.body).hexdigest()
    with pytest.raises(DataUnavailableError, match=f"{found}, expected 58a81ae1.* extract cifar-100-binary from"):
        load_images("cifar100")


def test_ten_classes_come_from_an_extracted_cifar100_too(data):
    (folder := data.parent / "cifar" / "cifar-100-binary").mkdir(parents=True)
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
    X, y, _, y_test = load_images("cifar100-ten")
    assert (len(y), sorted(y_test)) == (20, list(range(10)))
    np.testing.assert_array_equal(X[:, 3, 5, 1], 10 * y)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (None, "404"),
        (b"<html>", "not a sound .tar.gz"),
        (archive(FILES)[:-200], "download failed"),
        (archive({"train.bin": records(200)}), "does not contain test.bin"),
        (archive(FILES | {"test.bin": records(99)}), "test.bin has 304,326 bytes"),
        (archive(FILES | {"test.bin": bytes(307_400)}), "equally many of each label"),
    ],
    ids=["absent", "page", "truncated", "incomplete", "short", "labels"],
)
def test_a_bad_download_is_explained_and_not_kept(body, message, server, cache):
    server.body = body
    with pytest.raises(DataUnavailableError, match=message):
        load_images("cifar100")
    assert not any((cache.parent / "cifar").iterdir())


@pytest.mark.parametrize(
    ("x", "message"),
    [(np.array([{}]), "allow_pickle"), (np.zeros((20, 3, 32, 32), np.uint8), "must be uint8 of shape")],
)
def test_a_bad_file_of_ten_classes(x, message, data):
    np.savez(data.parent / _images.TEN_CLASSES, x_train=x, y_train=np.arange(20) % 10)
    with pytest.raises(ValueError, match=f"Cannot use .*{message}"):
        load_images("cifar100-ten")


def test_the_real_ten_classes(real_file, monkeypatch):
    real_file(_images.TEN_CLASSES)
    monkeypatch.setattr(_images, "CIFAR100_ROWS", {"train.bin": 50_000, "test.bin": 10_000})
    assert [len(part) for part in load_images("cifar100-ten")] == [5000, 5000, 1000, 1000]


def test_digits_are_split_without_loss_or_overlap():
    X, y, X_test, y_test = load_images("digits")
    assert (X.shape, X_test.shape) == ((1347, 8, 8, 1), (450, 8, 8, 1))
    rows = np.column_stack([np.concatenate([X, X_test]).reshape(-1, 64), np.concatenate([y, y_test])])
    assert sorted(rows.tolist()) == sorted(np.column_stack(load_digits(return_X_y=True)).tolist())


def test_unknown_task():
    with pytest.raises(ValueError, match="Choose from: digits"):
        load_images("mnist")
