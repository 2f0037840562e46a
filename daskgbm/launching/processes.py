"""Child processes that do not outlive their parent."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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


@contextmanager
def group_tied(leader: Process) -> Iterator[None]:
    """A shell sends the group SIGTERM if this process dies inside the block."""
    watcher = ["sh", "-c", 'read -r line || kill -s TERM -- "-$0"', str(leader.pid)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(watcher, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as shell:
        yield
        shell.communicate(b"\n")


def unattached_environment() -> dict[str, str]:
    """This process's variables, without those that point at some other cluster and its key."""
    stale = ("DASK_SCHEDULER_ADDRESS", "DASK_DISTRIBUTED__COMM__TLS__", "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION")
    return {name: value for name, value in os.environ.items() if not name.startswith(stale)}


def signal_group(leader: Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, number)


def end(leader: Process, seconds: float) -> None:
    """Give a process group's leader some time to exit, then kill what is left of the group."""
    with suppress(subprocess.TimeoutExpired):
        leader.wait(seconds)
    signal_group(leader, signal.SIGKILL)
    leader.wait()
