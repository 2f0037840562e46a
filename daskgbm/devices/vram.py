"""Measuring how much GPU memory a rank takes at its peak."""

import threading
from collections.abc import Callable
from types import TracebackType

_SAMPLE_SECONDS = 0.05


class VramMonitor:
    """Samples the free GPU memory on a worker, for the length of a ``with`` block.

    The monitor has a thread of its own, because a CUDA call can block and must not hold up the worker's supervision.
    """

    def __init__(self, read_free_bytes: Callable[[], int], free_when_planned: int) -> None:
        self._read_free_bytes = read_free_bytes
        self._free_when_planned = free_when_planned
        self._least_free = free_when_planned
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._sample_until_stopped, name="daskgbm-vram", daemon=True)

    @property
    def peak_bytes(self) -> int:
        """The highest use of GPU memory so far, beyond what was in use when the plan was made."""
        return self._free_when_planned - self._least_free

    def __enter__(self) -> "VramMonitor":
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._stopped.set()
        if error is None:  # After an error, the thread may be blocked in a CUDA call.
            self._thread.join()

    def _sample_until_stopped(self) -> None:
        # The last sample is taken after the stop, so even the shortest block has one.
        stopped = False
        while not stopped:
            stopped = self._stopped.wait(_SAMPLE_SECONDS)
            self._least_free = min(self._least_free, self._read_free_bytes())
