"""On a worker or on the driver, the memory and the GPUs of this machine, or of the container around this process."""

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

#: A smaller size is a mistake, such as a number without its unit.
_MIN_SIZE_BYTES = 2**20


def memory_limit() -> int:
    """Return the least of the machine's RAM and the limits of the control groups around this process, in bytes."""
    limits = (text.strip() for text in _read_cgroup_files(v1_name="memory.limit_in_bytes", v2_name="memory.max"))
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def count_memory_kills() -> int:
    """Return how many processes in this process's control group the kernel has killed for running out of memory."""
    events = next(_read_cgroup_files(v1_name="memory.oom_control", v2_name="memory.events"), "")
    match = re.search(r"^oom_kill (\d+)", events, re.M)
    return int(match[1]) if match else 0


def _read_cgroup_files(*, v1_name: str, v2_name: str) -> Iterator[str]:
    """Yield the text of a memory controller's file in this process's control group, and then in each group above."""
    memberships = Path("/proc/self/cgroup")
    if not memberships.exists():
        return
    for line in memberships.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue

        name = v1_name if controllers else v2_name  # Version 2 lists no controllers.
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError):  # A container sees only part of the tree.
                yield Path("/sys/fs/cgroup", controllers, folder, name).read_text()


def gpu_count() -> int:
    """Return the number of GPUs that dask-cuda would start workers on. This creates no CUDA context."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not find_spec("dask_cuda"):
        return 0
    try:
        from dask_cuda.utils import get_n_gpus

        return int(get_n_gpus())
    except Exception:  # NVML's errors share no base class with the import errors of a partial install.
        return 0


def gpu_ids() -> list[str]:
    """Return the id of each GPU, as CUDA_VISIBLE_DEVICES would name it."""
    count = gpu_count()
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible.split(",")[:count]
    return [str(index) for index in range(count)]


def parse_size(size: str | int | None, option: str) -> int | None:
    """Return a size such as "16GiB" in bytes. ``option`` is how an error message names the option."""
    if size is None:
        return None
    try:
        size_bytes = parse_bytes(plain_value(size))
    except (ValueError, TypeError, AttributeError, OverflowError):
        size_bytes = 0
    if size_bytes < _MIN_SIZE_BYTES:
        raise InputError(f"{option} must be a size such as '16GiB', not {size!r}.")
    return size_bytes
