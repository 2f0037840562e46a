"""A list of arrays that lives on the scratch disk."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class PageFile:
    """Pages are read, not mapped: Dask counts mapped ones as the worker's memory. Only one thread may append."""

    def __init__(self, folder: Path) -> None:
        # It has no name, so even a killed worker leaves nothing behind.
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._pages: list[tuple[int, tuple[int, ...], np.dtype[Any]]] = []
        self._end = 0

    def __len__(self) -> int:
        return len(self._pages)

    def __getitem__(self, page: int) -> NDArray[Any]:
        position, shape, dtype = self._pages[page]
        values = np.empty(shape, dtype)
        self._transfer(os.preadv, values, position)
        return values

    def __setitem__(self, page: int, values: NDArray[Any]) -> None:
        position, shape, dtype = self._pages[page]
        self._transfer(os.pwritev, np.ascontiguousarray(values, dtype).reshape(shape), position)

    def append(self, values: NDArray[Any]) -> None:
        self._pages.append((self._end, values.shape, values.dtype))
        self._end += values.nbytes
        self[-1] = values

    def rewind(self) -> None:
        """Forget the pages. The next ones take their room."""
        self._pages, self._end = [], 0

    def close(self) -> None:
        self._file.close()

    def _transfer(self, move: Any, values: NDArray[Any], position: int) -> None:
        data, done = values.reshape(-1).view(np.uint8), 0
        while done < len(data):
            if not (moved := move(self._file.fileno(), [data[done:]], position + done)):
                raise OSError("A scratch file has been cut short.")
            done += moved
