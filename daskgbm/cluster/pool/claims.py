"""On the driver, a pool's hold on its workers: claiming them, giving up those that are lost, and releasing the rest."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import TypeVar

import daskgbm
from daskgbm.cluster.lifecycle import State
from daskgbm.cluster.pool.channel import WorkerChannel
from daskgbm.cluster.pool.failures import WorkerFailure, WorkerUnreachable, explain_failure, version_mismatch_error
from daskgbm.cluster.pool.membership import WorkerInfo
from daskgbm.cluster.timeouts import OPTIONAL_ANSWER_SECONDS
from daskgbm.errors import InputError
from daskgbm.events import notice

T = TypeVar("T")
#: The user is told why a run does not start once it has waited this long for another run.
_CLAIM_NOTICE_SECONDS = 2.0
_CLAIM_RETRY_SECONDS = 0.25


class Claims:
    """Reserves the workers of one `WorkerPool`, and knows which of them are lost."""

    def __init__(self, channels: Mapping[WorkerInfo, WorkerChannel], scratch: str | None) -> None:
        self._channels = channels
        self._scratch = scratch
        #: The addresses of the workers that died or stalled. The scheduler may still list them.
        self.lost: set[str] = set()

    def claim_all(self) -> None:
        """Reserve all workers, and wait for any that another run has.

        Every run orders the workers alike, and while it waits for a worker it holds only those before that one. Two
        runs therefore cannot each hold what the other waits for.
        """
        remaining = list(self._channels)
        began = time.monotonic()
        has_announced_wait = False
        while remaining:
            first, *others = remaining
            while not self._claim([first])[0]:
                if not has_announced_wait and time.monotonic() - began > _CLAIM_NOTICE_SECONDS:
                    notice("Waiting for another daskgbm run on this cluster to end.")
                    has_announced_wait = True
                time.sleep(_CLAIM_RETRY_SECONDS)

            is_claimed = self._claim(others)
            remaining = [] if all(is_claimed) else others[is_claimed.index(False) :]
            self._gather({worker: self._channels[worker].release(will_retry=False) for worker in remaining})

    def mark_lost(self, losses: Mapping[WorkerInfo, WorkerUnreachable]) -> None:
        """Stop using these workers. A stalled one is restarted, and a dead one's nanny is asked why it died."""
        questions = {}
        for worker, unreachable in losses.items():
            self.lost.add(worker.address)
            if unreachable.stalled:
                self._channels[worker].restart()
            else:
                questions[self._channels[worker].ask_whether_killed_for_memory()] = unreachable

        answered, late = wait(questions, OPTIONAL_ANSWER_SECONDS)
        for question in answered:
            questions[question].out_of_memory = question.result()
        for question in late:
            question.cancel()

    def release_all(self, seconds: float, *, will_retry: bool) -> list[str]:
        """End the reservations within ``seconds``, and return the addresses of the workers that restart themselves."""
        releases = {self._channels[worker].release(will_retry=will_retry): worker for worker in self.find_held()}
        _, late = wait(releases, seconds)

        losses = {}
        restarting = []
        for release, worker in releases.items():
            if release in late:
                release.cancel()
                if will_retry:
                    notice(f"Giving up worker {worker.name}, whose task does not stop.")
                    losses[worker] = WorkerUnreachable("it is stuck", stalled=True)
            elif (error := release.exception()) is not None:
                if isinstance(error, WorkerUnreachable):
                    losses[worker] = error
            elif release.result() is State.RESTARTING:
                notice(f"Restarting worker {worker.name}, whose task does not stop.")
                restarting.append(worker.address)
            elif release.result() is State.STUCK:
                notice(
                    f"Worker {worker.name} has a task that does not stop, and no nanny. Restart it to free its memory."
                )
        self.mark_lost(losses)
        return restarting

    def find_held(self) -> list[WorkerInfo]:
        """Return the workers that are not lost."""
        return [worker for worker in self._channels if worker.address not in self.lost]

    def _claim(self, workers: Sequence[WorkerInfo]) -> list[bool]:
        """Try to reserve these workers side by side, and return for each whether it was free."""
        is_claimed = self._gather({worker: self._channels[worker].claim(self._scratch) for worker in workers})
        for worker in workers:
            snapshot = self._channels[worker].snapshot
            if snapshot is not None and snapshot.version != daskgbm.__version__:
                raise version_mismatch_error("daskgbm", worker, snapshot.version, daskgbm.__version__)
        return is_claimed

    def _gather(self, requests: Mapping[WorkerInfo, Future[T]]) -> list[T]:
        """Return the results of the requests, or raise the error for the first of them that fails."""
        done, _ = wait(requests.values(), return_when=FIRST_EXCEPTION)
        for worker, request in requests.items():
            error = request.exception() if request in done else None
            if isinstance(error, ImportError):
                raise InputError(f"Worker {worker.name} needs daskgbm installed: {error}") from error
            if isinstance(error, WorkerUnreachable):
                self.mark_lost({worker: error})
                raise explain_failure(WorkerFailure(worker, error))
            if error is not None:
                raise error
        return [request.result() for request in requests.values()]
