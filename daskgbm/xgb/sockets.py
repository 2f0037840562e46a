"""Breaking XGBoost's connections from another thread: it has no call that ends a wait for a frozen peer."""

import os
import socket
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

#: A descriptor and its inode, which tells it from a later socket with the same number.
_Handle = tuple[int, int]


class CollectiveSockets:
    """The sockets that native code opens inside `opening` blocks. Python's own, and so Dask's, are left alone."""

    def __init__(self) -> None:
        self._opened: set[_Handle] = set()
        self._before: set[_Handle] | None = None
        self._threads: set[Path] = set()

    @contextmanager
    def track(self) -> Iterator[None]:
        self._before = before = _native()
        threads, self._threads = _native_threads(), set()
        try:
            yield
        finally:
            self._opened = self._opened | (_native() - before)
            self._before, self._threads = None, _native_threads() - threads

    def restrict_to_loopback(self) -> None:
        """Let the sockets that listen take connections from this machine only.

        XGBoost binds them to all interfaces, and has no option for that. Only Linux can narrow a socket afterwards.
        """
        for connection in _still_open(self._opened):
            if sys.platform == "linux" and connection.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                with suppress(OSError):  # Before Linux 5.7 it takes root.
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")

    def abort(self) -> bool:
        """`sever`, and tell whether the rank is beyond help.

        If a connection breaks between two of XGBoost's requests to its event loop, the loop can end with the second
        one unanswered. The rank then waits for ever, with no timeout, and none of the threads that
        XGBoost started for it is left.
        """
        self.shutdown()
        return bool(self._threads) and not any(thread.exists() for thread in self._threads)

    def shutdown(self) -> None:
        before = self._before
        for connection in _still_open(self._opened | (set() if before is None else _native() - before)):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def _still_open(handles: Iterable[_Handle]) -> Iterator[socket.socket]:
    """Yield a copy of each TCP socket that XGBoost has not closed yet. The copy is closed when the next is taken."""
    for descriptor, inode in handles:
        try:
            copy = os.dup(descriptor)
        except OSError:
            continue
        if os.fstat(copy).st_ino != inode:
            os.close(copy)
            continue
        with socket.socket(fileno=copy) as connection:
            if connection.family in (socket.AF_INET, socket.AF_INET6):
                yield connection


def _native_threads() -> set[Path]:
    """Those that Python did not start. Only Linux shows them."""
    threads, pythons = set(Path("/proc/self/task").glob("*")), {thread.native_id for thread in threading.enumerate()}
    return {thread for thread in threads if int(thread.name) not in pythons}


def _native() -> set[_Handle]:
    """Python makes its descriptors close on exec, and XGBoost does not."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            status = os.fstat(descriptor)
            if stat.S_ISSOCK(status.st_mode) and os.get_inheritable(descriptor):
                found.add((descriptor, status.st_ino))
    return found
