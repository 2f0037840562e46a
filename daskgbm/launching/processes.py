"""Starting and ending child processes in such a way that they do not outlive their parent."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

#: The option of Linux's ``prctl`` that requests a signal at the death of the parent.
_PR_SET_PDEATHSIG = 1
#: The prefixes of the variables that point Dask at a cluster and its TLS key.
_CLUSTER_VARIABLES = (
    "DASK_SCHEDULER_ADDRESS",
    "DASK_DISTRIBUTED__COMM__TLS__",
    "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION",
)

Process = subprocess.Popen[bytes]


def start_child(command: Sequence[str], orphan_signal: int, **options: Any) -> Process:
    """Start a process. On Linux, it gets ``orphan_signal`` when the calling thread ends, however that happens."""
    if sys.platform == "linux":
        options["preexec_fn"] = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(orphan_signal))
    return subprocess.Popen(command, **options)


@contextmanager
def terminate_group_if_orphaned(leader: Process) -> Iterator[None]:
    """Have the leader's process group terminated if this process dies inside the block.

    A shell waits for a line that is sent at the end of the block. If its input closes first, it sends SIGTERM.
    """
    command = ["sh", "-c", 'read -r line || kill -s TERM -- "-$0"', str(leader.pid)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    ) as shell:
        yield
        shell.communicate(b"\n")


def signal_group(leader: Process, signal_number: int) -> None:
    """Send a signal to the leader's process group, if the group still exists."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, signal_number)


def wait_then_kill_group(leader: Process, seconds: float) -> None:
    """Give a process group's leader some time to exit, and then kill what is left of the group."""
    with suppress(subprocess.TimeoutExpired):
        leader.wait(seconds)
    signal_group(leader, signal.SIGKILL)
    leader.wait()


def copy_environment_without_cluster() -> dict[str, str]:
    """Return this process's variables, except for those that would point a child at some other cluster."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_CLUSTER_VARIABLES)}
