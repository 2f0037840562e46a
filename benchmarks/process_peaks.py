"""Running a daskgbm command on a local cluster, and measuring the memory of its driver and its workers apart."""

import json
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from measure import Outcome, measure

_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Peaks:
    """How a command ended, and the highest resident sizes that the kernel recorded for its processes."""

    outcome: Outcome
    #: The driver's process also holds the scheduler.
    driver_bytes: int
    worker_bytes: int


def run_daskgbm(arguments: Sequence[object], log: Path) -> Peaks:
    """Run the command with its output in ``log``. The calling process must have no other child."""
    peaks = {"driver": 0, "worker": 0}
    has_ended = threading.Event()

    def sample() -> None:
        while not has_ended.wait(_SAMPLE_SECONDS):
            with suppress(psutil.Error):
                for driver in psutil.Process().children():
                    # Until the child has loaded its program, it shows the memory of this process.
                    if "daskgbm" in driver.cmdline():
                        peaks["driver"] = max(peaks["driver"], _read_peak_bytes(driver))
                    for worker in driver.children(recursive=True):
                        if "--multiprocessing-fork" in worker.cmdline():
                            peaks["worker"] = max(peaks["worker"], _read_peak_bytes(worker))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        outcome = measure([sys.executable, "-m", "daskgbm", *arguments], log)
    finally:
        has_ended.set()
        sampler.join()
    return Peaks(outcome, peaks["driver"], peaks["worker"])


def read_planned_bytes(run_folder: Path) -> int:
    """Return the most memory that a run's plan predicts for any worker."""
    plan = json.loads((run_folder / "run.json").read_text())["plan"]
    return max(worker["ram_bytes"] for worker in plan["workers"])


def _read_peak_bytes(process: psutil.Process) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return 0
