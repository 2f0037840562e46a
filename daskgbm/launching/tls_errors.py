"""Keeping the error of one TLS connection from breaking the other connections of its thread.

With a recent OpenSSL, such as conda's, Python leaves the error of a broken connection in the thread's error queue. Each
later read that has to wait then raises that error, on any connection. Dask serves all its connections from one thread,
so the scheduler would drop healthy workers. See https://github.com/python/cpython/issues/148594.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

#: This module is a Dask preload. A preload that is given as code would leave files in the temporary folder.
PRELOAD = __name__


def dask_setup(server: object) -> None:
    """Dask calls this in a nanny or a worker, before it connects to the scheduler."""
    isolate_tls_errors()


def isolate_tls_errors() -> None:
    """Make the TLS sockets that this process opens from now on empty the error queue when they fail."""
    if ssl.SSLContext.sslsocket_class is ssl.SSLSocket:  # Another library's class stays in place.
        ssl.SSLContext.sslsocket_class = _IsolatedSocket


class _IsolatedSocket(ssl.SSLSocket):
    """A TLS socket that leaves no error behind. All ways to receive and send go through these methods."""

    def do_handshake(self, *arguments: Any, **options: Any) -> None:
        with _clear_error_queue_on_failure():
            super().do_handshake(*arguments, **options)

    def read(self, *arguments: Any, **options: Any) -> Any:
        with _clear_error_queue_on_failure():
            return super().read(*arguments, **options)

    def send(self, *arguments: Any, **options: Any) -> int:
        with _clear_error_queue_on_failure():
            return super().send(*arguments, **options)


@contextmanager
def _clear_error_queue_on_failure() -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:  # Python empties the queue itself for these errors.
        raise
    except OSError:
        # Python has no function that only empties the queue, but it does so when it refuses a list of ciphers.
        with suppress(ssl.SSLError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")
        raise
