"""Where a worker keeps a rank's matrices from one run to the next. Other runs can have the worker in between."""

import asyncio
import threading
import time
import zlib
from collections.abc import Awaitable, Callable
from pathlib import Path

import xgboost

from daskgbm.cluster.leases import HANDLER, LEASE_SECONDS
from daskgbm.cluster.scratch import Scratch
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.devices.probe import get_device

_keeps: dict[tuple[str, str], "MatrixCache"] = {}


class MatrixCache:
    def __init__(self, context: WorkerContext, name: str, device: str) -> None:
        self._key, self._device = (context.worker.address, name), device
        self._scratch, self.matrices = Scratch(context.scratch_dir.parent), list[xgboost.DMatrix]()
        self.cache_folder: Path = self._scratch.path_for_xgboost
        #: Set only between two runs, so that matrices whose run has failed are never trusted.
        self.content: str | None = None
        self.heard, self._held = time.monotonic(), True
        self._lock, self._freed = threading.RLock(), threading.Event()
        _keeps[self._key] = self
        context.worker.handlers[HANDLER] = _handler(context.worker.address)
        threading.Thread(target=self._expire, name="daskgbm-keep", daemon=True).start()

    @classmethod
    def acquire(cls, context: WorkerContext, name: str, device: str) -> "MatrixCache":
        """Held by the desk from now on."""

        def found_or_new() -> MatrixCache:
            keep = _keeps.get((context.worker.address, name))
            return keep if keep is not None and keep._hold() else cls(context, name, device)

        return context.get_or_create(name, found_or_new)

    def close(self) -> None:
        """The desk lets go of it."""
        self.heard, self._held = time.monotonic(), False
        if self.content is None:
            self.free()

    def checksum(self) -> list[int]:
        """Of what the user's own code could change in the matrices."""
        fields = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound")
        return [zlib.crc32(matrix.get_float_info(name).tobytes()) for matrix in self.matrices for name in fields]

    def clear(self) -> None:
        self.content = None
        self.matrices.clear()
        get_device(self._device).trim()

    def free(self) -> None:
        """At once, or else when its desk lets go."""
        with self._lock:
            self.content = None
            if not self._held and _keeps.get(self._key) is self:
                del _keeps[self._key]
                self._freed.set()
                self.clear()
                self._scratch.remove()

    def _hold(self) -> bool:
        with self._lock:
            self._held = not self._freed.is_set()
            return self._held

    def _expire(self) -> None:
        while not self._freed.wait(LEASE_SECONDS / 10):
            if not self._held and time.monotonic() - self.heard > LEASE_SECONDS:
                self.free()


def _handler(address: str) -> Callable[[str, bool], Awaitable[None]]:
    async def hear(name: str, free: bool) -> None:
        if (keep := _keeps.get((address, name))) is not None:
            keep.heard = time.monotonic()
            if free:
                await asyncio.to_thread(keep.free)

    return hear
