import hashlib
import socket
from dataclasses import replace
from pathlib import Path

import pooch
import pytest

from probdicom.datasets import DataUnavailableError, _fetch
from probdicom.datasets._fetch import Source, fetch

BODY = b"the right bytes" * 100


@pytest.fixture
def source(server):
    return Source(f"{server.url}/x", "uci", "x.zip", "x.bin", hashlib.sha256(BODY).hexdigest())


def test_a_download_shows_progress_and_happens_once(source, server, data, cache, capsys):
    server.body = BODY
    assert fetch(source, Path.read_bytes) == fetch(source, Path.read_bytes) == BODY
    assert server.requests == 1
    assert "100%" in capsys.readouterr().err
    assert list(cache.iterdir()) == [cache / "x.zip"]
    assert not list(data.iterdir())


@pytest.mark.parametrize(
    ("body", "withheld", "cause"),
    [(None, 0, "404"), (BODY[:-50], 50, "IncompleteRead|SHA-256"), (BODY.upper(), 0, "SHA-256")],
    ids=["missing", "truncated", "corrupt"],
)
def test_a_failed_download_explains_itself_and_leaves_nothing(source, server, cache, body, withheld, cause):
    server.body, server.withheld = body, withheld
    with pytest.raises(DataUnavailableError, match=cause) as failure:
        fetch(source, Path.read_bytes)
    for part in ("x.zip", "x.bin", source.url, str(cache)):
        assert part in str(failure.value)
    assert not list(cache.iterdir())


def test_a_silent_server_times_out(source, monkeypatch):
    monkeypatch.setattr(_fetch, "TIMEOUT", (0.05, 0.05))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        source = replace(source, url=f"http://127.0.0.1:{silent.getsockname()[1]}/x")
        with pytest.raises(DataUnavailableError, match="timed out"):
            fetch(source, Path.read_bytes)


def test_an_interrupt_leaves_nothing(source, server, cache):
    def interrupt(path):
        raise KeyboardInterrupt

    server.body = BODY
    with pytest.raises(KeyboardInterrupt):
        fetch(source, interrupt)
    assert not list(cache.iterdir())


def test_lookup_order(source, server, data, cache):
    paths = [data / "x.bin", data / "x.zip", cache / "x.bin", cache / "x.zip"]
    for path in paths:
        path.write_bytes(BODY)
    for path in paths:
        assert fetch(source, Path) == path
        path.unlink()
    assert server.requests == 0


def test_empty_variables_mean_the_default_cache(source, server, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBDICOM_DATA", "")
    monkeypatch.setenv("PROBDICOM_CACHE", "")
    monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path / project)
    server.body = BODY
    fetch(source, Path)
    assert (tmp_path / "probdicom/uci/x.zip").read_bytes() == BODY


def test_a_cache_that_cannot_be_created(source, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PROBDICOM_CACHE", str(tmp_path / "file"))
    with pytest.raises(DataUnavailableError, match="by hand"):
        fetch(source, Path)


@pytest.mark.parametrize("folder", ["data", "cache"])
def test_a_bad_local_file_is_reported_and_kept(source, server, folder, request):
    server.body = BODY
    (path := request.getfixturevalue(folder) / "x.zip").write_bytes(b"mine")
    with pytest.raises(ValueError, match="SHA-256") as failure:
        fetch(source, Path.read_bytes)
    assert str(path) in str(failure.value)
    assert path.read_bytes() == b"mine"
    assert server.requests == 0


def test_a_file_saved_during_the_download_is_kept(source, server, cache):
    server.body = BODY
    fetch(source, lambda path: (cache / "x.zip").write_bytes(b"mine"))
    assert (cache / "x.zip").read_bytes() == b"mine"
