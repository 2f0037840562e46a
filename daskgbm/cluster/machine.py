"""What this machine, or the container that this process runs in, has to offer."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
from dask.utils import parse_bytes

from daskgbm.arguments import plain_value
from daskgbm.errors import InputError


def memory_limit() -> int:
    """The least of the machine's RAM and the limits of the control groups around this process."""
    limits = (text.strip() for text in _control_files("memory.limit_in_bytes", "memory.max"))
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def memory_kills() -> int:
    """How many processes the kernel has killed for memory in this process's control group."""
    count = re.search(r"^oom_kill (\d+)", next(_control_files("memory.oom_control", "memory.events"), ""), re.M)
    return int(count[1]) if count else 0


def _control_files(version_1: str, version_2: str) -> Iterator[str]:
    """A memory controller's file in this process's control group, and in each one above it."""
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError):  # A container sees only part of the tree.
                    yield Path(
                        "/sys/fs/cgroup", controllers, folder, version_1 if controllers else version_2
                    ).read_text()


def gpu_count() -> int:
    """The GPUs that dask-cuda would start workers on. This creates no CUDA context."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not find_spec("dask_cuda"):
        return 0
    try:
        from dask_cuda.utils import get_n_gpus

        return int(get_n_gpus())
    except Exception:  # NVML's errors share no base class with the import errors of a partial install.
        return 0


def gpu_ids() -> list[str]:
    """Each GPU as CUDA_VISIBLE_DEVICES would name it."""
    count, visible = gpu_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def parse_size(size: str | int | None, option: str) -> int | None:
    if size is None:
        return None
    try:
        count = parse_bytes(plain_value(size))
    except (ValueError, TypeError, AttributeError, OverflowError):
        count = 0
    if count < 2**20:
        raise InputError(f"{option} must be a size such as '16GiB', not {size!r}.")
    return count
