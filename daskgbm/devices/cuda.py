"""The GPU as a device. This module needs only CuPy, and uses device 0, which dask-cuda makes each worker's own GPU."""

import functools
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import cupy
import cupyx
import xgboost
from numpy.typing import DTypeLike, NDArray

from daskgbm.devices.cpu import Device
from daskgbm.encoding.blocks import Block, Encoded, densify, widen
from daskgbm.errors import DaskGBMError
from daskgbm.planning.tier_config import TierConfig

runtime = cupy.cuda.runtime


class Cuda(Device):
    """This process's GPU. `Device` documents the methods."""

    name = "cuda"
    arrays = cupy

    @contextmanager
    def active(self, threads: int) -> Iterator[None]:
        # The pool keeps all that is freed during the run. Otherwise each batch would go back to the CUDA driver.
        _, total_bytes = runtime.memGetInfo()
        _set_pool_release_threshold(total_bytes)
        try:
            with self.in_thread(threads):
                yield
        finally:
            _set_pool_release_threshold(0)
            self.trim()

    @contextmanager
    def in_thread(self, threads: int = 1) -> Iterator[None]:
        with super().in_thread(threads), ExitStack() as stack:
            if _has_async_pool():  # CuPy and XGBoost then share one pool.
                stack.enter_context(cupy.cuda.using_allocator(cupy.cuda.malloc_async))
                stack.enter_context(xgboost.config_context(use_cuda_async_pool=True))
            yield

    def allocate(self, shape: tuple[int, int], dtype: DTypeLike) -> NDArray[Any]:
        pinned: NDArray[Any] = cupyx.empty_pinned(shape, dtype)
        return pinned

    def widen(self, blocks: Encoded) -> Any:
        """Copy the compact blocks to the GPU, and convert them to float32 there, so that fewer bytes are copied."""
        if not isinstance(blocks, list):
            # XGBoost takes no sparse batch on a GPU, but of a dense one it keeps only the values that are present.
            return densify(blocks, cupy, "C")

        device_blocks = []
        for positions, values in blocks:
            on_device = cupy.empty(values.shape, values.dtype)
            if values.size:
                on_device.set(values)
            device_blocks.append(Block(positions, on_device))

        matrix = cupy.ascontiguousarray(widen(device_blocks, cupy))
        self.synchronize()  # The pinned blocks are reused as soon as the caller drops them.
        return matrix

    def upload(self, values: NDArray[Any]) -> Any:
        return cupy.asarray(values, blocking=True)

    def look_up(self, table: NDArray[Any], codes: Any, out: Any) -> None:
        out[...] = self.upload(table).take(cupy.minimum(codes, len(table) - 1))  # CuPy's take would wrap around.

    def zeros(self, rows: int, width: int) -> Any:
        return cupy.zeros((rows, width), cupy.float32)

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def iterator_options(self, tier_config: TierConfig) -> dict[str, Any]:
        if tier_config.tier == "memory":
            return {}
        return {"on_host": tier_config.tier == "host", "min_cache_page_bytes": tier_config.page_bytes}

    def matrix_options(self, tier_config: TierConfig) -> dict[str, Any]:
        # Left to itself, XGBoost takes any matrix built with ref= for validation data and keeps none in VRAM.
        return {"cache_host_ratio": tier_config.cache_host_ratio} if tier_config.tier == "host" else {}

    def free_vram(self) -> int:
        free_bytes, _ = runtime.memGetInfo()
        return int(free_bytes)

    def trim(self) -> None:
        super().trim()
        runtime.deviceSynchronize()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
        cupy.get_default_memory_pool().free_all_blocks()
        if _has_async_pool():
            runtime.memPoolTrimTo(runtime.deviceGetDefaultMemPool(0), 0)


@functools.cache
def try_boosting() -> None:
    """Boost one round on the GPU, or raise. A worker with a broken CUDA set-up joins its cluster all the same."""
    if not xgboost.build_info()["USE_CUDA"]:
        raise DaskGBMError("this XGBoost was built without CUDA")

    column = cupy.arange(8, dtype=cupy.float32)
    with xgboost.config_context(verbosity=0):
        matrix = xgboost.QuantileDMatrix(column.reshape(8, 1), label=column)
        booster = xgboost.train({"device": "cuda"}, matrix, 1)

    device_used = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if not device_used.startswith("cuda"):
        raise DaskGBMError("XGBoost fell back to the CPU: its CUDA version may not suit the driver")


def pci_bus_id() -> str:
    """Return the PCI address of this process's GPU, which tells it from the machine's other GPUs."""
    return str(runtime.deviceGetPCIBusId(0))


@functools.cache
def _has_async_pool() -> bool:
    """Return whether CUDA's asynchronous pool is usable. XGBoost with RMM refuses it, and some virtual GPUs lack it."""
    supported = runtime.deviceGetAttribute(runtime.cudaDevAttrMemoryPoolsSupported, 0)
    return bool(supported) and not xgboost.build_info()["USE_RMM"]


def _set_pool_release_threshold(num_bytes: int) -> None:
    """Let the memory pool keep up to ``num_bytes`` before it gives freed memory back to the CUDA driver."""
    if _has_async_pool():
        pool = runtime.deviceGetDefaultMemPool(0)
        runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, num_bytes)
