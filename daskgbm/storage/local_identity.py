"""Recognizing that a local file is still the one that was inspected."""

import os
import socket
import sys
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
    device: int
    inode: int
    size: int
    modified_ns: int
    #: The time of the last change to the file's content or status, which no program can set.
    changed_ns: int
    checksum: bytes

    @classmethod
    def capture(cls, descriptor: int) -> "LocalIdentity":
        status = os.fstat(descriptor)
        return cls(
            machine=sys.intern(_identify_machine()),  # All files then share one string, also in a pickle.
            device=status.st_dev,
            inode=status.st_ino,
            size=status.st_size,
            modified_ns=status.st_mtime_ns,
            changed_ns=status.st_ctime_ns,
            checksum=checksum_blocks(partial(os.pread, descriptor), status.st_size),
        )

    def matches(self, descriptor: int) -> bool:
        """Return whether an open file has the same content. An untouched file costs one system call.

        Times alone cannot decide, because each machine may have its own copy of the file.
        """
        now = os.fstat(descriptor)
        if now.st_size != self.size:
            return False

        same_time = now.st_mtime_ns == self.modified_ns
        if same_time and (now.st_ino, now.st_ctime_ns) == (self.inode, self.changed_ns):
            return True

        same_disk = (_identify_machine(), now.st_dev) == (self.machine, self.device)
        if same_disk and not same_time and now.st_size > WHOLE_FILE_BYTES:
            return False  # The file was written to, and the checksum covers too little of it to rule out a change.
        return checksum_blocks(partial(os.pread, descriptor), now.st_size) == self.checksum


def _identify_machine() -> str:
    """Return a name for this machine. Machines that were cloned from one image may share a host name."""
    with suppress(OSError):  # Only Linux has a boot ID.
        return f"{socket.gethostname()} {_BOOT_ID.read_text()}"
    return socket.gethostname()
