"""On the driver, the connection to one reserved worker. The other end is in `handlers`."""

import asyncio
import pickle
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from distributed import Client

from daskgbm.cluster import handlers
from daskgbm.cluster.failure import WorkerSnapshot, was_killed_for_memory
from daskgbm.cluster.handlers import Request
from daskgbm.cluster.lifecycle import State
from daskgbm.cluster.timeouts import Timeouts

T = TypeVar("T")
#: While a call is unanswered, the scheduler is asked this often whether the worker is still in the cluster.
_TICK_SECONDS = 1.0


@dataclass(frozen=True)
class WorkerInfo:
    """What the scheduler knows of a worker."""

    address: str
    name: str
    host: str
    #: The address of the worker's nanny, if it has one.
    nanny: str | None


class WorkerUnreachable(Exception):
    """A worker is of no more use. The message says how that showed."""

    def __init__(self, reason: str, *, stalled: bool = False) -> None:
        super().__init__(reason)
        #: Whether the worker's process may still be there, so that it has to be killed.
        self.stalled = stalled
        #: Whether the worker proved to have been killed because it ran out of memory.
        self.out_of_memory = False


class WorkerChannel:
    """The driver's requests to one worker, during one attempt.

    The requests run on the client's event loop, so polling goes on whatever the driver's thread is doing.
    """

    def __init__(
        self, client: Client, worker: WorkerInfo, *, pool_id: str, stall_seconds: float, timeouts: Timeouts
    ) -> None:
        self._client = client
        self._scheduler: Any = client.scheduler
        self._worker = worker
        self._pool_id = pool_id
        self._stall_seconds = stall_seconds
        self._timeouts = timeouts
        self._polling: Future[None] | None = None

    def claim(self, scratch: str | None) -> WorkerSnapshot | None:
        """Reserve the worker, or return ``None`` if another run has it."""
        address = self._worker.address

        async def claim() -> Any:
            call = self._client.run(handlers.claim, self._pool_id, scratch, self._timeouts, workers=[address])
            return await self._await_worker(call)

        snapshot: WorkerSnapshot | None = self._spawn(claim()).result()[address]
        return snapshot

    def start_polling(self, deliver: Callable[[object], None]) -> None:
        """Deliver each of the worker's messages, and a `WorkerUnreachable` if the worker is lost.

        Each poll also renews the worker's reservation.
        """

        async def poll() -> None:
            try:
                while True:
                    for message in await self._ask(Request.POLL):
                        deliver(message)
            except WorkerUnreachable as unreachable:
                deliver(unreachable)

        self._polling = self._spawn(poll())

    def stop_polling(self) -> None:
        if self._polling is not None:
            self._polling.cancel()

    def ask_to_finish(self) -> None:
        """Ask the worker's job to end as soon as it has a result to hand over. This does not wait."""
        self._spawn(self._ask(Request.FINISH))

    def release(self, *, will_retry: bool) -> Future[object]:
        """Stop the worker's job and end its reservation, however long that takes, as long as the worker answers.

        The future's result is the reservation's last `State`. For a worker that restarts itself, the result comes once
        the old process has gone.
        """
        request = Request.RELEASE_FOR_RETRY if will_retry else Request.RELEASE

        async def release() -> object:
            while not (reply := await self._ask(request)):
                pass
            with suppress(WorkerUnreachable):
                while reply == [State.RESTARTING] and await self._ask(request) == reply:
                    pass
            return reply[0]

        return self._spawn(release())

    def restart(self) -> None:
        """Have the worker's nanny, if it has one, kill and replace the worker. This does not wait."""

        async def restart() -> None:
            timeout: Any = self._timeouts.restart
            with suppress(Exception):  # The nanny may be as unreachable as the worker.
                await self._client.restart_workers([self._worker.address], timeout, raise_for_error=False)

        if self._worker.nanny is not None:
            self._spawn(restart())

    def was_killed_for_memory(self, snapshot: WorkerSnapshot, seconds: float) -> bool:
        """Ask a dead worker's nanny whether the nanny or the kernel killed the worker for running out of memory."""

        async def ask_nanny() -> bool:
            message = {"op": "run", "function": pickle.dumps(was_killed_for_memory), "args": pickle.dumps((snapshot,))}
            replies = await self._scheduler.broadcast(msg=message, workers=[self._worker.nanny], on_error="ignore")
            return any(reply.get("result") is True for reply in replies.values())

        if self._worker.nanny is None:
            return False
        future = self._spawn(ask_nanny())
        try:
            return future.result(seconds)
        except Exception:  # No answer is no evidence.
            future.cancel()
            return False

    def _spawn(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)

    async def _ask(self, request: Request) -> list[object]:
        """Send a request through the scheduler, since a client often cannot reach the workers. Return the reply."""
        address = self._worker.address
        message = {"op": handlers.OPERATION, "pool_id": self._pool_id, "request": request.value}
        replies = await self._await_worker(self._scheduler.broadcast(msg=message, workers=[address], on_error="ignore"))
        if address not in replies:
            raise WorkerUnreachable("its connection closed")
        if replies[address] is None:
            raise WorkerUnreachable("it was restarted, or gave the run up")

        reply: list[object] = pickle.loads(replies[address])
        return reply

    async def _await_worker(self, call: Awaitable[T]) -> T:
        """Return the call's result, or raise `WorkerUnreachable` once the worker leaves the cluster or stalls."""
        task = asyncio.ensure_future(call)
        # The wait is counted in ticks, so that the time for which this process was suspended does not count.
        waited = 0.0
        try:
            while True:
                done, _ = await asyncio.wait([task], timeout=_TICK_SECONDS)
                if done:
                    return task.result()

                waited += _TICK_SECONDS
                if waited >= self._stall_seconds:
                    raise WorkerUnreachable(f"it has not answered for {self._stall_seconds:g} s", stalled=True)
                with suppress(TimeoutError):
                    if self._worker.address not in await asyncio.wait_for(self._scheduler.ncores(), _TICK_SECONDS):
                        raise WorkerUnreachable("it left the cluster")
        except (OSError, RuntimeError) as error:
            raise WorkerUnreachable(f"it cannot be reached ({error})") from error
        finally:
            task.cancel()
