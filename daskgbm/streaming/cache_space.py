"""Keeping room on the scratch disk for XGBoost's cache.

XGBoost cannot survive a full disk. A failed write aborts the process, and a write that is only cut short kills it with
SIGBUS once the page is mapped. So the room is claimed first, where a full disk is an ordinary OSError.
"""

import os
import sys
import tempfile
from pathlib import Path

#: A page can be somewhat larger than planned, and has a header.
_PAGE_FACTOR, _HEADER_BYTES = 1.5, 2**16


class CacheSpace:
    """One rank's claim on the scratch disk, from before it joins its peers until its matrices are built.

    A ballast file holds the planned size of the whole cache, and shrinks as the pages are written. Workers that share
    a disk therefore cannot take the room that one of them has just found for its next page.
    """

    def __init__(self, folder: Path, planned_bytes: int, bins: int) -> None:
        """``bins`` is the number of bins of all features. Each page stores their edges and counts."""
        self._folder = folder
        self._unwritten_bytes = planned_bytes
        self._fixed_page_bytes = _HEADER_BYTES + 16 * bins
        # It has no name, so even a killed worker leaves nothing behind.
        self._ballast = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        try:
            _allocate(self._ballast.fileno(), 0, planned_bytes + self._fixed_page_bytes)
        except OSError:
            self.close()
            raise

    def make_room(self, cache: Path, page_bytes: int) -> None:
        """Free room for the next page, or raise the OSError that it would meet. ``cache`` is its file's prefix."""
        needed = int(_PAGE_FACTOR * page_bytes) + self._fixed_page_bytes
        self._ballast.truncate(max(0, self._unwritten_bytes + self._fixed_page_bytes - needed))
        self._unwritten_bytes -= page_bytes
        # At the cache file's own offset, so that a limit on the size of a file shows too.
        written = max((path.stat().st_size for path in cache.parent.glob(f"{cache.name}*")), default=0)
        with tempfile.TemporaryFile(dir=self._folder) as probe:
            _allocate(probe.fileno(), written, needed)

    def close(self) -> None:
        self._ballast.close()


def _allocate(descriptor: int, offset: int, length: int) -> None:
    if sys.platform == "linux":
        os.posix_fallocate(descriptor, offset, length)
