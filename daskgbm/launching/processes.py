"""Child processes that do not outlive their parent."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PR_SET_PDEATHSIG = 1

Process = subprocess.Popen[bytes]


def start(command: Sequence[str], orphan_signal: int, **options: Any) -> Process:
    """On Linux the child gets ``orphan_signal`` when the calling thread ends, however that happens."""
    if sys.platform == "linux":
        options["preexec_fn"] = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(orphan_signal))
    return subprocess.Popen(command, **options)


def signal_group(leader: Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, number)


def end(leader: Process, seconds: float) -> None:
    """Give a process group's leader some time to exit, then kill what is left of the group."""
    with suppress(subprocess.TimeoutExpired):
        leader.wait(seconds)
    signal_group(leader, signal.SIGKILL)
    leader.wait()
