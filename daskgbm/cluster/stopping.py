"""On a worker, the watchdogs that decide when a job must stop, and what to do about a job that does not."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from daskgbm.cluster.timeouts import Timeouts

#: A longer gap between two checks of a `SilenceWatchdog` means that the worker's own process was suspended.
_SUSPENSION_SECONDS = 1.0


class SilenceWatchdog:
    """Tells a reserved worker when its driver has been silent for too long. Check it several times a second."""

    def __init__(self, limit_seconds: float, clock: Callable[[], float]) -> None:
        self._limit_seconds = limit_seconds
        self._clock = clock
        self._last_heard = self._last_checked = clock()

    def reset(self) -> None:
        """Note that a request from the driver has arrived."""
        self._last_heard = self._clock()

    def has_expired(self) -> bool:
        now = self._clock()
        gap = now - self._last_checked
        self._last_checked = now
        if gap > _SUSPENSION_SECONDS:
            self._last_heard += gap  # Time in which this process was suspended is not the driver's silence.
        return now - self._last_heard > self._limit_seconds


class Action(Enum):
    """What to do about a job that was told to stop and is still running."""

    WAIT = auto()
    #: Leave the job's thread where it is, and go on using the worker.
    ABANDON = auto()
    #: End the worker's process, so that its nanny starts another.
    RESTART = auto()


@dataclass(frozen=True)
class Blocking:
    """Describes how a job can block in native code, where no exception reaches it."""

    #: Shuts the job's sockets down, and returns whether the job is deadlocked all the same. It is called repeatedly.
    interrupt: Callable[[], bool]
    #: Whether the job waits for peers inside NCCL. Closing sockets does not end that wait, which keeps a core busy.
    uses_nccl: bool
    #: Whether the job holds so much memory that the worker cannot go on without getting the memory back.
    holds_much_memory: bool


class StopWatchdog:
    """Judges one job on a worker, from when the job is told to stop. Times are in seconds since that moment."""

    def __init__(self, timeouts: Timeouts, *, will_retry: bool) -> None:
        self._timeouts = timeouts
        self._idle_limit = timeouts.stop_before_retry if will_retry else timeouts.stop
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
            # The rank's peers are stopping too, so the allreduce that it is in, or is about to enter, cannot complete.
            return Action.RESTART if now >= self._timeouts.stop else Action.WAIT
        if now - self._deadlocked_since >= self._timeouts.deadlock:
            return Action.RESTART if blocking.holds_much_memory else Action.ABANDON
        # A rank that still computes is only in a slow round, and will stop at the end of the round.
        return Action.RESTART if now - self._idle_since >= self._idle_limit else Action.WAIT
