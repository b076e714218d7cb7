"""An S3 server on loopback, behind a proxy that can fail requests.

Import the fixtures `s3` and `s3_process` into a test module or a conftest. Clients are always given the
endpoint, a region and keys, so that they look nothing up elsewhere.
"""

import os

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # before any S3 client exists

import contextlib
import http.client
import http.server
import socket
import subprocess
import sys
import threading
import uuid
from urllib.parse import quote

import pytest

ACCESS_KEY = "AKIADUMMYFORTESTS"
SECRET_KEY = "dummy/secret+for/tests"

_SERVE = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.disable()
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


class _Proxy(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        bucket = self.server.bucket
        with bucket.lock:
            bucket.requests.append((self.command, self.path, self.headers.get("Range")))
            fault = bucket.fault(len(bucket.requests), self.command)
        if fault == "drop":
            self.close_connection = True
        elif isinstance(fault, int):
            code = {403: "AccessDenied", 503: "SlowDown"}.get(fault, "InternalError")
            body = f"<Error><Code>{code}</Code><Message>Not for {ACCESS_KEY}</Message></Error>".encode()
            self._answer(fault, [("Content-Length", len(body))], body)
        else:
            status, headers, body = bucket.request(self.command, self.path, headers=dict(self.headers))
            self.close_connection = fault == "cut"
            self._answer(status, headers, body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_GET

    def _answer(self, status, headers, body):
        with contextlib.suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() != "connection":
                    self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN


class Bucket:
    """A new bucket. Reads go through the proxy, which logs them in `requests`.

    Set `fault` to a function of a request's number and method. It returns None to pass the request on,
    an HTTP status to answer with, "drop" to hang up, or "cut" to hang up halfway through the body.
    """

    def __init__(self, server_port):
        self.name, self._server_port = f"test-{uuid.uuid4().hex[:12]}", server_port
        self.requests, self.lock = [], threading.Lock()
        self.fault = lambda number, method: None
        self.proxy = _Server(("127.0.0.1", 0), _Proxy)
        self.proxy.bucket = self
        self.endpoint = f"127.0.0.1:{self.proxy.server_port}"
        assert self.request("PUT", f"/{self.name}")[0] == 200

    def request(self, method, path, body=None, headers=None):
        """Straight to the server."""
        signed = {
            "Authorization": f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/20200101/us-east-1/s3/aws4_request"
        }
        headers = headers or {**signed, "Content-Type": "application/octet-stream"}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._server_port, 30)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.getheaders(), response.read()

    def put(self, key, content):
        assert self.request("PUT", f"/{self.name}/{quote(key)}", bytes(content))[0] == 200

    def delete(self, key):
        assert self.request("DELETE", f"/{self.name}/{quote(key)}")[0] == 204

    def upload(self, folder):
        """Every file under a local folder, by its path within it."""
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(path.relative_to(folder).as_posix(), path.read_bytes())

    def url(self, key=""):
        """With the keys and the endpoint in it."""
        options = f"endpoint_override={self.endpoint}&scheme=http&region=us-east-1"
        return f"s3://{ACCESS_KEY}:{SECRET_KEY}@{self.name}/{key}?{options}"

    def filesystem(self):
        """A client that retries nothing itself, so that every fault reaches its caller."""
        from pyarrow import fs

        return fs.S3FileSystem(
            access_key=ACCESS_KEY,
            secret_key=SECRET_KEY,
            region="us-east-1",
            endpoint_override=self.endpoint,
            scheme="http",
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )


@pytest.fixture(scope="session")
def s3_process():
    """The port of moto's server. It ends when its standard input closes, also if the tests are killed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _SERVE], text=True, **pipes) as process:
        yield int(process.stdout.readline())


@pytest.fixture
def s3(s3_process):
    bucket = Bucket(s3_process)
    thread = threading.Thread(target=bucket.proxy.serve_forever, args=(0.01,))
    thread.start()
    yield bucket
    bucket.proxy.shutdown()
    bucket.proxy.server_close()
    thread.join()
