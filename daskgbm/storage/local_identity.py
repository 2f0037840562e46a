"""Recognising that a local file is still the one that was inspected."""

import hashlib
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

#: A file up to this size is checksummed whole. Of a larger one, a few blocks are, including the first and the last.
_WHOLE_FILE_BYTES = 2**20
_BLOCK_BYTES, _BLOCKS = 2**16, 5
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
        return cls(_identify_machine(), status, _compute_checksum(descriptor, status.st_size))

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
        if same_disk and not same_time and now.st_size > _WHOLE_FILE_BYTES:
            return False  # The file was written to, and the checksum covers too little of it to rule out a change.
        return _compute_checksum(descriptor, now.st_size) == self.checksum


def _identify_machine() -> str:
    """Return a name for this machine. Machines that were cloned from one image may share a host name."""
    with suppress(OSError):  # Only Linux has a boot ID.
        return f"{socket.gethostname()} {_BOOT_ID.read_text()}"
    return socket.gethostname()


def _compute_checksum(descriptor: int, size: int) -> bytes:
    # CRC-32 would not do: it is the same for all gzip files of one size that store their content uncompressed.
    if size <= _WHOLE_FILE_BYTES:
        return hashlib.sha256(os.pread(descriptor, size, 0)).digest()
    offsets = ((size - _BLOCK_BYTES) * block // (_BLOCKS - 1) for block in range(_BLOCKS))
    return hashlib.sha256(b"".join(os.pread(descriptor, _BLOCK_BYTES, offset) for offset in offsets)).digest()
