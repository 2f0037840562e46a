"""Recognizing that a local file is still the one that was inspected."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from daskgbm.storage.block_checksum import WHOLE_FILE_BYTES, checksum_blocks

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class LocalIdentity:
    """A file's status and checksum, as one worker saw them."""

    machine: str
    status: os.stat_result
    checksum: bytes

    @classmethod
    def capture(cls, descriptor: int) -> "LocalIdentity":
        status = os.fstat(descriptor)
        return cls(_identify_machine(), status, checksum_blocks(partial(os.pread, descriptor), status.st_size))

    def matches(self, descriptor: int) -> bool:
        """Return whether an open file has the same content. An untouched file costs one system call.

        Times alone cannot decide, because each machine may have its own copy of the file.
        """
        before, now = self.status, os.fstat(descriptor)
        if now.st_size != before.st_size:
            return False

        same_time = now.st_mtime_ns == before.st_mtime_ns
        if same_time and (now.st_ino, now.st_ctime_ns) == (before.st_ino, before.st_ctime_ns):
            return True

        same_disk = (_identify_machine(), now.st_dev) == (self.machine, before.st_dev)
        if same_disk and not same_time and now.st_size > WHOLE_FILE_BYTES:
            return False  # The file was written to, and the checksum covers too little of it to rule out a change.
        return checksum_blocks(partial(os.pread, descriptor), now.st_size) == self.checksum


def _identify_machine() -> str:
    """Return a name for this machine. Machines that were cloned from one image may share a host name."""
    with suppress(OSError):  # Only Linux has a boot ID.
        return f"{socket.gethostname()} {_BOOT_ID.read_text()}"
    return socket.gethostname()
