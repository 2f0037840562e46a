"""Reserving space on the scratch disk for XGBoost's external-memory cache.

XGBoost cannot survive a full disk. A failed write aborts the process, and a write that is only cut short kills it with
SIGBUS once the page is mapped. So the space is reserved first, when a full disk is still an ordinary OSError.
"""

from contextlib import closing
from pathlib import Path

from daskgbm.streaming.scratch_file import ScratchFile

#: A page can be larger than planned by up to this factor.
_PAGE_SIZE_FACTOR = 1.5
_PAGE_HEADER_BYTES = 2**16
#: Each page stores the edge and the count of every bin.
_PAGE_BYTES_PER_BIN = 16


class CacheSpace:
    """One rank's reservation on its worker's scratch disk, from before it joins its peers until its matrices are built.

    A reservation file takes the planned size of the whole cache, and shrinks as the pages are written. Workers that
    share a disk therefore cannot take the space that one of them has just found for its next page.
    """

    def __init__(self, folder: Path, planned_bytes: int, bins: int) -> None:
        """Reserve the space, or raise OSError. ``bins`` is the number of bins of all features together."""
        self._folder = folder
        self._unwritten_bytes = planned_bytes
        self._page_overhead_bytes = _PAGE_HEADER_BYTES + _PAGE_BYTES_PER_BIN * bins
        self._reservation = ScratchFile(folder)
        try:
            self._reservation.reserve(0, planned_bytes + self._page_overhead_bytes)
        except OSError:
            self.close()
            raise

    def make_room(self, cache: Path, page_bytes: int) -> None:
        """Free space for the next page, or raise the OSError that writing the page would meet.

        ``cache`` is the prefix of XGBoost's cache file.
        """
        needed_bytes = int(_PAGE_SIZE_FACTOR * page_bytes) + self._page_overhead_bytes
        self._reservation.truncate(max(0, self._unwritten_bytes + self._page_overhead_bytes - needed_bytes))
        self._unwritten_bytes -= page_bytes

        # The probe allocates at the offset where the cache file ends, so that a limit on file size shows too.
        cache_bytes = max((path.stat().st_size for path in cache.parent.glob(f"{cache.name}*")), default=0)
        with closing(ScratchFile(self._folder)) as probe:
            probe.reserve(cache_bytes, needed_bytes)

    def close(self) -> None:
        self._reservation.close()
