"""Checking the free space and the write speed of a machine's scratch disk."""

import os
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from daskgbm.cluster.pool import WorkerInfo, WorkerPool
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.diagnosis.finding import Finding
from daskgbm.text import format_size

_BLOCK_BYTES = 2**20
_WRITTEN_BYTES = 64 * _BLOCK_BYTES
#: A disk below one of these figures gets a warning.
_MIN_FREE_BYTES = 10 * 2**30
_MIN_BYTES_PER_SECOND = 50 * 2**20
_RAM_FILE_SYSTEMS = ("tmpfs", "ramfs")
_NETWORK_FILE_SYSTEM_PREFIXES = ("nfs", "fuse", "cifs")
_REMEDY = "Point `scratch=` at a large local SSD."


@dataclass(frozen=True)
class _DiskFacts:
    """What a worker has measured of its scratch disk."""

    folder: str
    free_bytes: int
    file_system: str
    bytes_per_second: float = 0.0
    #: Why nothing could be written, if that was so.
    write_error: str | None = None


def check_scratch_disk(pool: WorkerPool, worker: WorkerInfo) -> Finding:
    """Judge the scratch disk of this worker's machine."""
    disk = pool.run(_probe_disk, {worker.address: None})[worker.address]
    if disk.write_error is not None:
        return Finding("FAIL", "scratch", f"{worker.host} cannot write to {disk.folder}: {disk.write_error}", _REMEDY)

    detail = (
        f"{worker.host}: {disk.folder} ({disk.file_system}) has {format_size(disk.free_bytes)} free, "
        f"and writes {format_size(disk.bytes_per_second)}/s"
    )
    if disk.file_system in _RAM_FILE_SYSTEMS:
        return Finding("warn", "scratch", detail, f"That is RAM, which the plan does not count. {_REMEDY}")
    if (
        disk.free_bytes < _MIN_FREE_BYTES
        or disk.bytes_per_second < _MIN_BYTES_PER_SECOND
        or disk.file_system.startswith(_NETWORK_FILE_SYSTEM_PREFIXES)
    ):
        return Finding("warn", "scratch", detail, f"That is little or slow for the disk tier. {_REMEDY}")
    return Finding("ok", "scratch", detail)


def _probe_disk(context: WorkerContext, _: None) -> _DiskFacts:
    folder = context.scratch_dir.resolve()
    facts = _DiskFacts(context.scratch_root, shutil.disk_usage(folder).free, _find_file_system(folder))
    try:
        return replace(facts, bytes_per_second=_measure_write_speed(folder / "probe"))
    except OSError as error:
        return replace(facts, write_error=error.strerror or str(error))


def _find_file_system(folder: Path) -> str:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    if not mounts:
        return "unknown"
    # The deepest mount point holds the folder. Of several mounts at that point, the last hides the others.
    return str(max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype)


def _measure_write_speed(path: Path) -> float:
    """Write a temporary file all the way to the disk, and return the bytes per second."""
    block = os.urandom(_BLOCK_BYTES)
    started_at = time.perf_counter()
    try:
        with open(path, "wb") as stream:
            for _ in range(_WRITTEN_BYTES // _BLOCK_BYTES):
                stream.write(block)
            stream.flush()
            os.fsync(stream.fileno())
        return _WRITTEN_BYTES / (time.perf_counter() - started_at)
    finally:
        path.unlink(missing_ok=True)
