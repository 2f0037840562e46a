"""Worker side: what to do about a rank that has been told to stop and is still running."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

#: How long a rank may stay blocked before its worker is restarted.
STOP_SECONDS = 5.0
#: Before a retry a CPU rank gets longer, because the retry can use the partitions that its worker holds.
STOP_SECONDS_BEFORE_RETRY = 30.0
#: How long XGBoost's event loop must have been gone before the rank counts as waiting for it for ever.
_DEADLOCK_SECONDS = 2.0


class Action(Enum):
    WAIT = auto()
    #: Leave the rank's thread where it is, and go on using the worker.
    ABANDON = auto()
    RESTART = auto()


@dataclass(frozen=True)
class Blocking:
    """How a job can block in native code, where no exception reaches it."""

    #: Shuts the job's sockets down, and returns whether it is deadlocked all the same. It is called repeatedly.
    interrupt: Callable[[], bool]
    #: Whether it waits for peers inside NCCL. Closing sockets does not end that wait, and the wait keeps a core busy.
    uses_nccl: bool
    #: Whether it holds too much memory for the worker to go on without getting that back.
    holds_much_memory: bool


class StopWatchdog:
    """Judges one job from the moment that it is told to stop. Times are in seconds since that moment."""

    def __init__(self, *, retrying: bool) -> None:
        self._idle_limit = STOP_SECONDS_BEFORE_RETRY if retrying else STOP_SECONDS
        self._cpu_seconds = 0.0
        self._idle_since = 0.0
        self._deadlocked_since = 0.0

    def judge(self, blocking: Blocking, now: float, cpu_seconds: float) -> Action:
        """Interrupt the job once more, and decide. ``cpu_seconds`` is what the job's thread has used in all."""
        if not blocking.interrupt():
            self._deadlocked_since = now
        if cpu_seconds > self._cpu_seconds:
            self._cpu_seconds = cpu_seconds
            self._idle_since = now

        if blocking.uses_nccl:
            # Its peers are stopping too, so the allreduce that it is in, or is about to enter, cannot complete.
            return Action.RESTART if now >= STOP_SECONDS else Action.WAIT
        if now - self._deadlocked_since >= _DEADLOCK_SECONDS:
            return Action.RESTART if blocking.holds_much_memory else Action.ABANDON
        # A rank that still computes is only in a slow round, and will stop at its end.
        return Action.RESTART if now - self._idle_since >= self._idle_limit else Action.WAIT
