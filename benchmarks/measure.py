"""Running a command, perhaps under a memory cap, and measuring the time and memory of its whole process tree."""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MIB = 2**20
_SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class Outcome:
    """How a command ended, and what it used."""

    #: The exit status, or ``None`` if the command ran out of time.
    status: int | None
    seconds: float
    #: The highest resident size of the command's own process, such as a driver with its scheduler.
    root_peak_bytes: int
    #: The highest resident size of any process that the command started, such as a worker.
    child_peak_bytes: int
    #: The highest sum of the resident sizes of all processes, sampled ten times a second.
    tree_peak_bytes: int
    #: The number of processes that the kernel killed because the cap was out of memory.
    oom_kills: int
    #: The highest use of the cap, including the page cache.
    cap_peak_bytes: int
    output: str

    @property
    def process_peak_bytes(self) -> int:
        """The highest resident size of any one process."""
        return max(self.root_peak_bytes, self.child_peak_bytes)

    def describe_status(self, *, success: str, timeout: str) -> str:
        if self.status is None:
            return timeout
        return success if self.status == 0 else "failed"


def measure(command: Sequence[object], log: Path, *, cap: int | None = None, timeout: float = 3600) -> Outcome:
    """Run the command with its output in ``log``, and end all of its processes. ``cap`` is in bytes."""
    with _create_cgroup(cap) as cgroup, log.open("w") as output:
        if cgroup is not None:
            command = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup, *command]
        start_time = time.monotonic()
        root = psutil.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT)

        tree = {root}
        root_peak = child_peak = tree_peak = 0
        while root.poll() is None and time.monotonic() - start_time < timeout:
            with suppress(psutil.Error):
                tree.update(root.children(recursive=True))
                root_peak = max(root_peak, _read_memory_bytes(root, "VmHWM"))
                child_peak = max([child_peak, *(_read_memory_bytes(child, "VmHWM") for child in tree - {root})])
                tree_peak = max(tree_peak, sum(_read_memory_bytes(process, "VmRSS") for process in tree))
            with suppress(psutil.TimeoutExpired):
                root.wait(_SAMPLE_SECONDS)
        status = root.poll()
        seconds = time.monotonic() - start_time

        for process in tree:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(list(tree), timeout=10)

        return Outcome(
            status=status,
            seconds=seconds,
            root_peak_bytes=root_peak,
            child_peak_bytes=child_peak,
            tree_peak_bytes=tree_peak,
            oom_kills=0 if cgroup is None else _count_oom_kills(cgroup),
            cap_peak_bytes=0 if cgroup is None else int((cgroup / "memory.max_usage_in_bytes").read_text()),
            output=log.read_text(),
        )


def _read_memory_bytes(process: psutil.Process, field: str) -> int:
    """Return a size from /proc/PID/status, or 0 if the process has ended."""
    with suppress(OSError, IndexError):
        kibibytes = Path(f"/proc/{process.pid}/status").read_text().partition(f"{field}:")[2].split()[0]
        return int(kibibytes) * 1024
    return 0


@contextmanager
def _create_cgroup(limit: int | None) -> Iterator[Path | None]:
    """Yield a control group with a memory limit, below this process's own group, or ``None`` without a limit.

    This needs root, and the memory controller of cgroup v1.
    """
    if limit is None:
        yield None
        return

    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    parent = next((path for _, controllers, path in entries if controllers == "memory"), None)
    if parent is None:
        raise SystemExit("The cap needs cgroup v1. With v2, pass --cap 0 and run under systemd-run -p MemoryMax=...")

    cgroup = Path(f"/sys/fs/cgroup/memory{parent}/daskgbm-benchmark-{os.getpid()}")
    cgroup.mkdir()
    try:
        (cgroup / "memory.limit_in_bytes").write_text(str(limit))
        yield cgroup
    finally:
        cgroup.rmdir()


def _count_oom_kills(cgroup: Path) -> int:
    counters = dict(line.split() for line in (cgroup / "memory.oom_control").read_text().splitlines())
    return int(counters["oom_kill"])
