"""On a worker, measuring the most host memory that the process uses from a given moment on."""

import re
import sys
from pathlib import Path

import psutil


class PeakMemory:
    """The highest resident size of this process since the object was made.

    Linux keeps an exact high-water mark, but only for the whole life of the process. While the process stays below an
    earlier mark, the peak comes from the calls of `sample`, which can miss a brief one.
    """

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._earlier_mark = _read_high_water_mark()
        self._highest_sample = 0

    def sample(self) -> None:
        self._highest_sample = max(self._highest_sample, self._process.memory_info().rss)

    def read(self) -> int:
        """Return the peak in bytes."""
        self.sample()
        mark = _read_high_water_mark()
        return max(self._highest_sample, mark if mark > self._earlier_mark else 0)


def _read_high_water_mark() -> int:
    """Return the most memory that the process has ever held, or 0 if the system does not say."""
    if sys.platform != "linux":
        return 0
    match = re.search(rb"^VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes(), re.M)
    return 1024 * int(match[1]) if match else 0
