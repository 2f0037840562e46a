"""What this machine, or the container that this process runs in, has to offer."""

import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
from dask.utils import parse_bytes

from daskgbm.errors import InputError


def memory_limit() -> int:
    """The least of the machine's RAM and the limits of the control groups around this process."""
    limits = [psutil.virtual_memory().total]
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            root, name = (
                Path("/sys/fs/cgroup", controllers),
                "memory.limit_in_bytes" if controllers else "memory.max",
            )
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # Not mounted here, or "max".
                    limits.append(int((root / folder / name).read_text()))
    return min(limits)


def gpu_count() -> int:
    """The GPUs that dask-cuda would start workers on. This creates no CUDA context."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not find_spec("dask_cuda"):
        return 0
    try:
        from dask_cuda.utils import get_n_gpus

        return int(get_n_gpus())
    except Exception:  # NVML's errors share no base class with the import errors of a partial install.
        return 0


def parse_size(size: str | int | None, option: str) -> int | None:
    if size is None:
        return None
    try:
        count = parse_bytes(size)
    except (ValueError, TypeError, AttributeError, OverflowError):
        count = 0
    if count < 2**20:
        raise InputError(f"{option} must be a size such as '16GiB', not {size!r}.")
    return count
