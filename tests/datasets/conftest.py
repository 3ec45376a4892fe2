import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from probdicom.datasets._uci import TASKS

# Read at import, before `sandbox` points the variable elsewhere.
REAL_DATA = os.environ.get("PROBDICOM_DATA")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if self.server.body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.body) + self.server.withheld))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="session")
def running_server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(running_server):
    """Answers every address with `body` (404 if None), after promising `withheld` bytes more."""
    running_server.body, running_server.withheld, running_server.requests = None, 0, 0
    return running_server


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "data" / "uci").mkdir(parents=True)
    return folder


@pytest.fixture
def cache(tmp_path):
    (folder := tmp_path / "cache" / "uci").mkdir(parents=True)
    return folder


@pytest.fixture(autouse=True)
def sandbox(monkeypatch, server, data, cache):
    """Keep every test away from the network and from the user's folders."""
    monkeypatch.setenv("PROBDICOM_DATA", str(data.parent))
    monkeypatch.setenv("PROBDICOM_CACHE", str(cache.parent))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, task in TASKS.items():
        source = replace(task.source, url=f"{server.url}/{name}")
        monkeypatch.setitem(TASKS, name, replace(task, source=source))


@pytest.fixture
def real_file(monkeypatch):
    """Find a file in the real data folder and let the loaders see that folder, or skip."""

    def find(name):
        if not REAL_DATA or not (path := Path(REAL_DATA, name).expanduser()).exists():
            pytest.skip(f"{name} is not under PROBDICOM_DATA")
        monkeypatch.setenv("PROBDICOM_DATA", REAL_DATA)
        return path

    return find
