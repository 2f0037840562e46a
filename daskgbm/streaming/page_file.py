"""A list of NumPy arrays that is kept on the scratch disk."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskgbm.streaming.scratch_file import ScratchFile


class _PageEntry(NamedTuple):
    """Where a page is in the file, and how its bytes are to be read."""

    position: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class PageFile:
    """A list of arrays, called pages, in a worker's scratch file. The pages last until the file is closed.

    A page keeps the shape and the type that it was appended with. Several threads may read and replace different
    pages, but only one thread may append.
    """

    def __init__(self, folder: Path) -> None:
        self._file = ScratchFile(folder)
        self._entries: list[_PageEntry] = []
        self._end = 0

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, number: int) -> NDArray[Any]:
        entry = self._entries[number]
        values = np.empty(entry.shape, entry.dtype)
        self._file.read_into(_view_bytes(values), entry.position)
        return values

    def __setitem__(self, number: int, values: NDArray[Any]) -> None:
        entry = self._entries[number]
        self._file.write(_view_bytes(np.ascontiguousarray(values, entry.dtype).reshape(entry.shape)), entry.position)

    def append(self, values: NDArray[Any]) -> None:
        self._entries.append(_PageEntry(self._end, values.shape, values.dtype))
        self._end += values.nbytes
        self[-1] = values

    def clear(self) -> None:
        """Forget all pages. The next pages reuse their disk space."""
        self._entries = []
        self._end = 0

    def close(self) -> None:
        self._file.close()


def _view_bytes(values: NDArray[Any]) -> memoryview:
    return values.reshape(-1).view(np.uint8).data
