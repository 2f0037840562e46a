"""The seam between CPU and GPU: where a batch is staged and widened, and how a matrix is cached."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from numpy.typing import DTypeLike, NDArray

from daskgbm.encoding.blocks import Encoded, widen
from daskgbm.planning.memory import TierConfig


class Device:
    """The CPU. `Cuda` overrides the little that differs."""

    name = "cpu"
    #: NumPy or CuPy.
    arrays: Any = np

    @contextmanager
    def active(self, threads: int) -> Iterator[None]:
        """Set this thread up for a training run. The memory that the run has freed is given back at the end."""
        with self.in_thread(threads):
            yield

    @contextmanager
    def in_thread(self, threads: int = 1) -> Iterator[None]:
        """Set this thread up to use the device. XGBoost's configuration and CuPy's allocator belong to a thread."""
        # A Dask nanny sets OMP_NUM_THREADS=1, which XGBoost's nthread parameter cannot exceed.
        with xgboost.config_context(nthread=threads):
            yield

    def allocate(self, shape: tuple[int, int], dtype: DTypeLike) -> NDArray[Any]:
        """Host memory to encode a batch into."""
        return np.empty(shape, dtype)

    def widen(self, blocks: Encoded) -> Any:
        return widen(blocks) if isinstance(blocks, list) else blocks

    def upload(self, values: NDArray[Any]) -> Any:
        return values

    def zeros(self, rows: int, width: int) -> Any:
        """Return a read-only float32 matrix of zeros. On the CPU it takes no memory."""
        return np.broadcast_to(np.float32(0), (rows, width))

    def synchronize(self) -> None:
        """Wait until the arrays that this thread has computed are complete."""

    def iterator_options(self, tier_config: TierConfig) -> dict[str, Any]:
        return {"on_host": False}

    def matrix_options(self, tier_config: TierConfig) -> dict[str, Any]:
        return {}

    def free_vram(self) -> int:
        """Return the bytes of GPU memory that no process has taken. The CPU has none."""
        return 0

    def trim(self) -> None:
        """Give freed memory back, so that the next stage does not come on top of this one."""
        pa.allocate_buffer(64)  # mimalloc releases nothing for a thread that has never allocated.
        pa.default_memory_pool().release_unused()
        if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
            malloc_trim(0)
