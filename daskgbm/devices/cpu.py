"""The interface of a device, and its implementation for the CPU."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from numpy.typing import DTypeLike, NDArray

from daskgbm.encoding.blocks import Encoded, widen
from daskgbm.planning.tier_config import TierConfig


class Device:
    """The CPU as a device: where batches are allocated and converted, and how XGBoost caches a matrix.

    This is also the base class of `daskgbm.devices.cuda.Cuda`. A device has no state of its own.
    """

    name = "cpu"
    #: The module of the device's arrays: NumPy or CuPy.
    arrays: Any = np

    @contextmanager
    def active(self, threads: int) -> Iterator[None]:
        """Set this thread up for a whole training run. On a GPU, freed memory is given back when the block ends."""
        with self.in_thread(threads):
            yield

    @contextmanager
    def in_thread(self, threads: int = 1) -> Iterator[None]:
        """Set this thread up to use the device. XGBoost's configuration and CuPy's allocator belong to a thread."""
        # A Dask nanny sets OMP_NUM_THREADS=1, which XGBoost's nthread parameter cannot exceed.
        with xgboost.config_context(nthread=threads):
            yield

    def allocate(self, shape: tuple[int, int], dtype: DTypeLike) -> NDArray[Any]:
        """Return uninitialized host memory to encode a batch into."""
        return np.empty(shape, dtype)

    def widen(self, blocks: Encoded) -> Any:
        """Return an encoded batch as a float32 matrix on the device. On the CPU, a sparse batch stays sparse."""
        return widen(blocks) if isinstance(blocks, list) else blocks

    def upload(self, values: NDArray[Any]) -> Any:
        """Return the values as an array on the device. On the CPU, no copy is made."""
        return values

    def look_up(self, table: NDArray[Any], codes: Any, out: Any) -> None:
        """Write a host table's item for each code to ``out``. A code beyond the table takes the last item."""
        table.take(codes, out=out, mode="clip")

    def zeros(self, rows: int, width: int) -> Any:
        """Return a read-only float32 matrix of zeros. On the CPU it takes no memory."""
        return np.broadcast_to(np.float32(0), (rows, width))

    def synchronize(self) -> None:
        """Wait until the arrays that this thread has computed are complete."""

    def iterator_options(self, tier_config: TierConfig) -> dict[str, Any]:
        """Return the keyword arguments for `xgboost.DataIter` in this tier."""
        return {"on_host": False}

    def matrix_options(self, tier_config: TierConfig) -> dict[str, Any]:
        """Return the keyword arguments for the constructor of XGBoost's matrix in this tier."""
        return {}

    def free_vram(self) -> int:
        """Return the bytes of GPU memory that no process has taken. The CPU has none."""
        return 0

    def trim(self) -> None:
        """Give freed memory back to the system, so that it does not add to the peak of the next stage."""
        pa.allocate_buffer(64)  # mimalloc releases nothing for a thread that has never allocated.
        pa.default_memory_pool().release_unused()
        if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has this function.
            malloc_trim(0)
