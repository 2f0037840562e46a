"""Real object stores on loopback, behind a proxy that counts bytes and injects errors."""

import base64
import http.client
import os
import shutil
import socket
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from tests.faults import wait_for
from tests.helpers import free_port

SECRET = base64.b64encode(b"a dummy key that must never be shown").decode()


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.fetched = upstream, Counter()
        #: Given a request's method and path, says "busy", "cut", "denied" or nothing.
        self.fault = lambda method, path: None

    def handle_error(self, request, address):
        """Clients hang up on errors."""


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (fault := self.server.fault(self.command, self.path)) in ("busy", "denied"):
            self.send_response(503 if fault == "busy" else 403)
            self.send_header("Content-Length", "0")
            self.end_headers()
            return
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
        response = upstream.getresponse()
        content = response.read()
        upstream.close()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("transfer-encoding", "connection", "keep-alive"):
                self.send_header(name, value)
        if response.getheader("Content-Length") is None:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)
        self.close_connection |= fault == "cut"
        if response.status == 206:
            self.server.fetched[self.path.rpartition("/")[2].rpartition("%2F")[2]] += len(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *arguments):
        pass


@dataclass
class Store:
    url: str
    options: dict
    proxy: Proxy

    @property
    def system(self):
        system = fsspec.url_to_fs(self.url, **self.options)[0]
        system.invalidate_cache()
        return system


@contextmanager
def store(kind, folder):
    port = free_port()
    if kind == "s3":
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    elif azurite := shutil.which("azurite-blob"):
        command = [azurite, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence", "--silent"]
        command += ["--disableTelemetry", "--skipApiVersionCheck"]
    else:
        pytest.skip("needs azurite-blob on the PATH: npm install azurite")
    environment, quiet = os.environ | {"AZURITE_ACCOUNTS": f"account:{SECRET}"}, subprocess.DEVNULL
    with (
        subprocess.Popen(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet) as server,
        Proxy(port) as proxy,
    ):
        try:
            threading.Thread(target=proxy.serve_forever, daemon=True).start()
            wait_for(lambda: _listens(port))
            found = Store(f"{kind}://bucket", _options(kind, f"http://127.0.0.1:{proxy.server_port}"), proxy)
            found.system.mkdir("bucket")
            yield found
        finally:
            proxy.shutdown()
            server.kill()


def _options(kind, endpoint):
    """The clients' own retries are off where they can be, so that the errors reach daskgbm."""
    if kind == "s3":
        more = {"client_kwargs": {"region_name": "eu-west-1"}, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
        return {"key": "dummy", "secret": SECRET, "endpoint_url": endpoint, **more}
    account = f"DefaultEndpointsProtocol=http;AccountName=account;AccountKey={SECRET}"
    return {"connection_string": f"{account};BlobEndpoint={endpoint}/account"}


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
