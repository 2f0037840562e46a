"""Running a command as a whole process tree, perhaps under a memory cap, and measuring it."""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Outcome:
    #: ``None`` if it ran out of time.
    status: int | None
    seconds: float
    #: The highest resident size of any one process.
    largest_process: int
    #: The highest sum of the resident sizes of all processes, sampled ten times a second.
    whole_tree: int
    #: How many processes the kernel killed for memory, and the cap's own peak, page cache included.
    kills: int
    capped_peak: int
    output: str


def measure(command: Sequence[object], log: Path, *, cap: int | None = None, timeout: float = 3600) -> Outcome:
    with _memory_cap(cap) as group, log.open("w") as output:
        enter = [] if group is None else ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', group]
        began, largest, whole = time.monotonic(), 0, 0
        root = psutil.Popen([*map(str, [*enter, *command])], stdout=output, stderr=subprocess.STDOUT)
        tree = {root}
        while root.poll() is None and time.monotonic() - began < timeout:
            with suppress(psutil.Error):
                tree.update(root.children(recursive=True))
                largest = max(largest, *(_status(process, "VmHWM") for process in tree))
                whole = max(whole, sum(_status(process, "VmRSS") for process in tree))
            with suppress(psutil.TimeoutExpired):
                root.wait(0.1)
        status, seconds = root.poll(), time.monotonic() - began
        for process in tree:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(list(tree), timeout=10)
        kills, peak = (0, 0) if group is None else _cap_figures(group)
    return Outcome(status, seconds, largest, whole, kills, peak, log.read_text())


def _status(process: psutil.Process, size: str) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().partition(f"{size}:")[2].split()[0]) * 1024
    return 0


@contextmanager
def _memory_cap(limit: int | None) -> Iterator[Path | None]:
    """A control group under this process's own. It needs root, and the memory controller of cgroup v1."""
    if limit is None:
        yield None
        return
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = next((path for _, controllers, path in lines if controllers == "memory"), None)
    if own is None:
        raise SystemExit("The cap needs cgroup v1. With v2, pass --cap 0 and run under systemd-run -p MemoryMax=...")
    group = Path(f"/sys/fs/cgroup/memory{own}/daskgbm-benchmark-{os.getpid()}")
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(limit))
        yield group
    finally:
        group.rmdir()


def _cap_figures(group: Path) -> tuple[int, int]:
    control = dict(line.split() for line in (group / "memory.oom_control").read_text().splitlines())
    return int(control["oom_kill"]), int((group / "memory.max_usage_in_bytes").read_text())
