"""Files on a web server on loopback, read through fsspec."""

import http.server
import io
import threading
import time

import fsspec
import numpy as np
import pytest

from fastsgd import DataError, Dataset, StorageError, train
from fastsgd.io.remote import stores

X = np.random.default_rng(0).normal(size=(500, 3))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        server = self.server
        server.requests += 1
        status = server.statuses.pop(0) if server.statuses else server.usual
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        self.body = server.content[int(first) : int(last) + 1 if last else None] if status == 200 else b""
        self.send_response(206 if status == 200 and last else status)
        self.send_header("Content-Length", str(len(self.body)))
        self.send_header("Last-Modified", self.date_time_string(server.modified))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(stores, "FIRST_PAUSE_SECONDS", 0.001)
    np.save(content := io.BytesIO(), X)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        vars(running).update(content=content.getvalue(), statuses=[], usual=200, modified=1e9, requests=0)
        url = f"http://127.0.0.1:{running.server_port}/x.npy"
        running.data = Dataset(url, X[:, 0] > 0, filesystem=fsspec.filesystem("http"))
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def test_a_busy_server_is_asked_again(server):
    server.statuses += [503, 503, 429, 500]
    assert np.array_equal(train(server.data).coef, train(Dataset(X, X[:, 0] > 0)).coef)


@pytest.mark.parametrize(
    ("status", "error", "message", "most"),
    [
        (503, StorageError, "after 6 attempts: 503", 12),
        (403, StorageError, "denied", 2),
        (400, StorageError, "Cannot read .*400", 2),
        (404, DataError, "[Nn]o such file|does not exist", 4),
    ],
)
def test_each_failure_is_called_what_it_is(server, status, error, message, most):
    server.usual = status
    with pytest.raises(error, match=message):
        train(server.data)
    assert server.requests <= most


def test_a_file_of_the_same_size_that_changes_is_noticed(server, monkeypatch):
    serve = Handler.do_GET

    def change_once_read(handler):
        serve(handler)
        server.modified += 60

    monkeypatch.setattr(Handler, "do_GET", change_once_read)
    with pytest.raises(DataError, match="changed"):
        train(server.data)


@pytest.mark.parametrize("mistake", [TypeError, KeyError, NotImplementedError])
def test_a_mistake_is_not_retried(mistake, monkeypatch):
    def action():
        raise mistake("wrong")

    monkeypatch.setattr(time, "sleep", pytest.fail)
    with pytest.raises(StorageError, match=mistake.__name__):
        stores.ObjectStore(None, []).retrying("a.npy", action)
