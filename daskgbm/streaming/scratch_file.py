"""An unnamed temporary file on the scratch disk, which is read and written at explicit positions."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path


class ScratchFile:
    """A file on a worker that lasts until it is closed. It has no name, so even a killed worker leaves nothing behind.

    The file is read and not mapped, because Dask counts mapped pages as the worker's memory. Several threads may read
    and write different parts of it at once.
    """

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115

    def read_into(self, buffer: memoryview, position: int) -> None:
        """Fill a flat buffer of bytes from the file."""
        self._transfer(os.preadv, buffer, position)

    def write(self, buffer: memoryview, position: int) -> None:
        """Write all of a flat buffer of bytes."""
        self._transfer(os.pwritev, buffer, position)

    def reserve(self, position: int, length: int) -> None:
        """Allocate disk space for a part of the file, or raise OSError. This does nothing except on Linux."""
        if sys.platform == "linux":
            os.posix_fallocate(self._file.fileno(), position, length)

    def truncate(self, length: int) -> None:
        self._file.truncate(length)

    def close(self) -> None:
        self._file.close()

    def _transfer(
        self, system_call: Callable[[int, list[memoryview], int], int], buffer: memoryview, position: int
    ) -> None:
        # One system call may transfer only a part of the buffer.
        done = 0
        while done < len(buffer):
            transferred = system_call(self._file.fileno(), [buffer[done:]], position + done)
            if not transferred:
                raise OSError("A scratch file has been cut short.")
            done += transferred
