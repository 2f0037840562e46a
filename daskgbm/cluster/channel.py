"""The driver's line to one worker. It runs on the client's event loop, whatever the driver's thread is doing."""

import asyncio
import pickle
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from distributed import Client

from daskgbm.cluster import worker_context
from daskgbm.cluster.failure import WorkerSnapshot, was_killed_for_memory
from daskgbm.cluster.timeouts import Timeouts

T = TypeVar("T")
_TICK_SECONDS = 1.0


@dataclass(frozen=True)
class WorkerInfo:
    address: str
    name: str
    host: str
    nanny: str | None


class WorkerUnreachable(Exception):
    """The worker is of no more use. The message says how that showed."""

    def __init__(self, reason: str, *, stalled: bool = False) -> None:
        super().__init__(reason)
        self.stalled = stalled
        #: Whether it proved to have been killed for memory.
        self.memory = False


class WorkerChannel:
    def __init__(self, client: Client, member: WorkerInfo, run: str, stall_seconds: float, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._client, self.member, self._run, self._stall_seconds = client, member, run, stall_seconds
        self._scheduler: Any = client.scheduler
        self._polling: Future[None] | None = None

    def claim(self, scratch: str | None) -> WorkerSnapshot | None:
        """``None`` if another run has the worker."""
        address = self.member.address

        async def claim() -> Any:
            return await self._watched(
                self._client.run(worker_context.claim, self._run, scratch, self._timeouts, workers=[address])
            )

        snapshot: WorkerSnapshot | None = self._spawn(claim()).result()[address]
        return snapshot

    def listen(self, deliver: Callable[[WorkerInfo, object], None]) -> None:
        """Deliver the worker's news, and at last its `WorkerUnreachable`. Each poll also renews the desk's lease."""

        async def poll() -> None:
            try:
                while True:
                    for news in await self._ask("poll"):
                        deliver(self.member, news)
            except WorkerUnreachable as silence:
                deliver(self.member, silence)

        self._polling = self._spawn(poll())

    def send(self, request: str) -> Future[list[object]]:
        return self._spawn(self._ask(request))

    def release(self, *, will_retry: bool) -> Future[object]:
        """Stop the worker's job and clear its desk, however long that takes, as long as the worker answers.

        The result is the desk's farewell. For a worker that restarts itself, it comes once the old process has gone.
        """
        request = worker_context.LEAVE_FOR_NOW if will_retry else worker_context.LEAVE

        async def leave() -> object:
            while not (answer := await self._ask(request)):
                pass
            with suppress(WorkerUnreachable):
                while answer == [worker_context.RESTARTING] and await self._ask(request) == answer:
                    pass
            return answer[0]

        return self._spawn(leave())

    def stop_polling(self) -> None:
        if self._polling is not None:
            self._polling.cancel()

    def restart(self) -> None:
        """Have the worker's nanny, if it has one, kill and replace it. This does not wait."""

        async def restart() -> None:
            with suppress(Exception):  # Its nanny may be as unreachable as it is.
                await self._client.restart_workers([self.member.address], self._timeouts.restart, raise_for_error=False)

        if self.member.nanny is not None:
            self._spawn(restart())

    def killed_for_memory(self, snapshot: WorkerSnapshot, seconds: float) -> bool:
        """Ask the nanny of a dead worker whether it, or the kernel, has killed for want of memory."""

        async def ask() -> bool:
            message = {"op": "run", "function": pickle.dumps(was_killed_for_memory), "args": pickle.dumps((snapshot,))}
            answers = await self._scheduler.broadcast(msg=message, workers=[self.member.nanny], on_error="ignore")
            return any(answer.get("result") is True for answer in answers.values())

        if self.member.nanny is None:
            return False
        question = self._spawn(ask())
        try:
            return question.result(seconds)
        except Exception:  # No answer is no evidence.
            question.cancel()
            return False

    def _spawn(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)

    async def _ask(self, request: str) -> list[object]:
        """Through the scheduler, because a client often cannot reach the workers themselves."""
        address, message = self.member.address, {"op": worker_context.HANDLER, "run": self._run, "request": request}
        answers = await self._watched(self._scheduler.broadcast(msg=message, workers=[address], on_error="ignore"))
        if address not in answers:
            raise WorkerUnreachable("its connection closed")
        if answers[address] is None:
            raise WorkerUnreachable("it was restarted, or gave the run up")
        news: list[object] = pickle.loads(answers[address])
        return news

    async def _watched(self, call: Awaitable[T]) -> T:
        """The call's result, for as long as the worker is in the cluster and has not stalled."""
        task, waited = asyncio.ensure_future(call), 0.0
        try:
            # Counted in ticks, so that the time for which this process was suspended does not count.
            while not (await asyncio.wait([task], timeout=_TICK_SECONDS))[0]:
                waited += _TICK_SECONDS
                if waited >= self._stall_seconds:
                    raise WorkerUnreachable(f"it has not answered for {self._stall_seconds:g} s", stalled=True)
                with suppress(TimeoutError):
                    if self.member.address not in await asyncio.wait_for(self._scheduler.ncores(), _TICK_SECONDS):
                        raise WorkerUnreachable("it left the cluster")
            return task.result()
        except (OSError, RuntimeError) as error:
            raise WorkerUnreachable(f"it cannot be reached ({error})") from error
        finally:
            task.cancel()
