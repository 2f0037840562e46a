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
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from subprocess import DEVNULL

import fsspec
import pytest

from tests.faults import wait_for
from tests.helpers import free_port

SECRET = base64.b64encode(b"a dummy key that must never be shown").decode()
_FAULT_STATUSES = {"busy": HTTPStatus.SERVICE_UNAVAILABLE, "denied": HTTPStatus.FORBIDDEN}


class Proxy(ThreadingHTTPServer):
    """Forwards requests to a store's server, from threads of the test process. It lives as long as that server."""

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.upstream_port = upstream_port
        #: The number of bytes that range requests have fetched, by file name.
        self.fetched = Counter()
        #: Given a request's method and path, this returns the fault to inject: "busy" for status 503, "denied" for
        #: status 403, "cut" for a body that breaks off halfway, or None.
        self.fault = lambda method, path: None

    def handle_error(self, request, address):
        """Ignore the error, because clients hang up when they get a fault."""


class _RelayHandler(BaseHTTPRequestHandler):
    """Handles the requests of one connection to the proxy."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, self.path)
        if fault in _FAULT_STATUSES:
            self.send_response(_FAULT_STATUSES[fault])
            self.send_header("Content-Length", "0")
            self.end_headers()
            return

        response, content = self._forward(body)
        self._send_headers(response, len(content))
        if fault == "cut":
            self.wfile.write(content[: len(content) // 2])
            self.close_connection = True
        else:
            self.wfile.write(content)

        if response.status == HTTPStatus.PARTIAL_CONTENT:
            file_name = self.path.replace("%2F", "/").rpartition("/")[2]
            self.server.fetched[file_name] += len(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *arguments):
        pass

    def _forward(self, body):
        """Send the request to the store, and return the response and its body."""
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)) as upstream:
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            return response, response.read()

    def _send_headers(self, response, content_length):
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("transfer-encoding", "connection", "keep-alive"):
                self.send_header(name, value)
        if response.getheader("Content-Length") is None:
            self.send_header("Content-Length", str(content_length))
        self.end_headers()


@dataclass
class Store:
    """A bucket on a running server, and the storage options that reach it through the proxy."""

    url: str
    options: dict
    proxy: Proxy

    @property
    def system(self):
        """The fsspec filesystem, without any cached listing."""
        system = fsspec.url_to_fs(self.url, **self.options)[0]
        system.invalidate_cache()
        return system


@contextmanager
def start_store(protocol, folder):
    """Run moto for "s3" or Azurite for "az" in ``folder``, and yield a `Store` with an empty bucket."""
    port = free_port()
    command = _make_server_command(protocol, port)
    environment = os.environ | {"AZURITE_ACCOUNTS": f"account:{SECRET}"}
    with (
        subprocess.Popen(command, cwd=folder, env=environment, stdout=DEVNULL, stderr=DEVNULL) as server,
        Proxy(port) as proxy,
    ):
        try:
            threading.Thread(target=proxy.serve_forever, daemon=True).start()
            wait_for(lambda: _is_listening(port))
            options = _make_storage_options(protocol, f"http://127.0.0.1:{proxy.server_port}")
            store = Store(f"{protocol}://bucket", options, proxy)
            store.system.mkdir("bucket")
            yield store
        finally:
            proxy.shutdown()
            server.kill()


def _make_server_command(protocol, port):
    if protocol == "s3":
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    azurite = shutil.which("azurite-blob")
    if azurite is None:
        pytest.skip("needs azurite-blob on the PATH: npm install azurite")
    flags = ["--inMemoryPersistence", "--silent", "--disableTelemetry", "--skipApiVersionCheck"]
    return [azurite, "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags]


def _make_storage_options(protocol, endpoint):
    """Return options that turn the client's own retries off where that is possible, so that errors reach daskgbm."""
    if protocol == "s3":
        return {
            "key": "dummy",
            "secret": SECRET,
            "endpoint_url": endpoint,
            "client_kwargs": {"region_name": "eu-west-1"},
            "config_kwargs": {"retries": {"total_max_attempts": 1}},
        }
    account = f"DefaultEndpointsProtocol=http;AccountName=account;AccountKey={SECRET}"
    return {"connection_string": f"{account};BlobEndpoint={endpoint}/account"}


def _is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
