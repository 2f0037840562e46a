"""Breaking XGBoost's connections from another thread. XGBoost has no call that ends a wait for a frozen peer."""

import os
import socket
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple


class _SocketId(NamedTuple):
    """Identifies a socket. The inode tells it from a later socket that reuses the descriptor."""

    descriptor: int
    inode: int


class CollectiveSockets:
    """The sockets that native code opens inside `track` blocks. Python's sockets, and so Dask's, are left alone.

    An instance lives on a worker for as long as one rank's communicator.
    """

    def __init__(self) -> None:
        self._sockets: set[_SocketId] = set()
        #: Inside a `track` block, the native sockets that were open when the block began.
        self._sockets_before_block: set[_SocketId] | None = None
        #: The native threads that the last `track` block started.
        self._threads: set[Path] = set()

    @contextmanager
    def track(self) -> Iterator[None]:
        """Record the sockets and the threads that native code creates inside the block."""
        self._sockets_before_block = sockets_before = _list_native_sockets()
        threads_before = _list_native_threads()
        self._threads = set()
        try:
            yield
        finally:
            # Another thread may be reading the set, so it is replaced and not changed in place.
            self._sockets = self._sockets | (_list_native_sockets() - sockets_before)
            self._sockets_before_block = None
            self._threads = _list_native_threads() - threads_before

    def restrict_to_loopback(self) -> None:
        """Make the listening sockets accept connections from this machine only.

        XGBoost binds them to all interfaces, and has no option to change that. Only Linux can restrict a bound socket.
        """
        for connection in _iter_open_sockets(self._sockets):
            if sys.platform == "linux" and connection.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                with suppress(OSError):  # Before Linux 5.7, only root may do this.
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")

    def abort(self) -> bool:
        """Shut the sockets down, and return whether the rank is deadlocked all the same.

        If a connection breaks between two of XGBoost's requests to its event loop, the loop can end with the second
        request unanswered. The rank then waits forever, with no timeout. The sign of this is that none of the threads
        that XGBoost started for the rank is left.
        """
        self.shutdown()
        return bool(self._threads) and not any(thread.exists() for thread in self._threads)

    def shutdown(self) -> None:
        """Shut down the recorded sockets, and those of a `track` block that is still running."""
        sockets_before = self._sockets_before_block
        sockets = self._sockets
        if sockets_before is not None:
            sockets = sockets | (_list_native_sockets() - sockets_before)

        for connection in _iter_open_sockets(sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def _iter_open_sockets(socket_ids: Iterable[_SocketId]) -> Iterator[socket.socket]:
    """Yield a copy of each TCP socket that XGBoost has not closed yet. The copy is closed when the next is taken."""
    for descriptor, inode in socket_ids:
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


def _list_native_threads() -> set[Path]:
    """Return the /proc entries of the threads that Python did not start. Only Linux has such entries."""
    threads = set(Path("/proc/self/task").glob("*"))
    python_thread_ids = {thread.native_id for thread in threading.enumerate()}
    return {thread for thread in threads if int(thread.name) not in python_thread_ids}


def _list_native_sockets() -> set[_SocketId]:
    """Return the sockets that Python did not open. Python makes its descriptors close on exec, and XGBoost does not."""
    sockets = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            status = os.fstat(descriptor)
            if stat.S_ISSOCK(status.st_mode) and os.get_inheritable(descriptor):
                sockets.add(_SocketId(descriptor, status.st_ino))
    return sockets
