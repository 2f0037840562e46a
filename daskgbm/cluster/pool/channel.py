"""On the driver, the requests to one reserved worker. The other end is in `handlers`."""

import asyncio
import pickle
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from distributed import Client
from distributed.core import clean_exception

from daskgbm.cluster import handlers
from daskgbm.cluster.failure import WorkerSnapshot, was_killed_for_memory
from daskgbm.cluster.handlers import Request
from daskgbm.cluster.lifecycle import State
from daskgbm.cluster.pool.failures import WorkerUnreachable
from daskgbm.cluster.pool.membership import WorkerInfo
from daskgbm.cluster.pool.relay_client import RelayClient
from daskgbm.cluster.timeouts import Timeouts


class WorkerChannel:
    """The driver's requests to one worker, during one attempt. No method waits for the worker."""

    def __init__(
        self,
        client: Client,
        relay: RelayClient,
        worker: WorkerInfo,
        *,
        pool_id: str,
        poll_seconds: float,
        timeouts: Timeouts,
        deliver: Callable[[object], None],
    ) -> None:
        """``deliver`` gets each of the worker's messages, and a `WorkerUnreachable` if the worker is lost."""
        self._client = client
        self._relay = relay
        self._worker = worker
        self._pool_id = pool_id
        self._poll_seconds = poll_seconds
        self._timeouts = timeouts
        self._deliver = deliver
        #: The worker's state when it was claimed, or ``None`` if it has not been claimed.
        self.snapshot: WorkerSnapshot | None = None
        self._claiming: Future[bool] | None = None
        self._polling: asyncio.Task[None] | None = None

    def claim(self, scratch: str | None) -> Future[bool]:
        """Reserve the worker and begin to poll it. The future's result is false if another run has the worker."""

        async def claim() -> bool:
            arguments = (self._pool_id, scratch, self._timeouts)
            message = {"op": "run", "function": pickle.dumps(handlers.claim), "args": pickle.dumps(arguments)}
            reply = await self._relay.call(self._worker.address, message)
            if reply["status"] != "OK":
                _, error, _ = clean_exception(**reply)
                assert error is not None
                raise error

            self.snapshot = reply["result"]
            if self.snapshot is not None:
                self._polling = asyncio.create_task(self._poll())
            return self.snapshot is not None

        self._claiming = self._relay.spawn(claim())
        return self._claiming

    def ask_to_finish(self) -> None:
        """Ask the worker's job to end as soon as it has a result to hand over."""
        self._relay.spawn(self._ask(Request.FINISH))

    def release(self, *, will_retry: bool) -> Future[object]:
        """Stop the worker's job and end its reservation, however long that takes, as long as the worker answers.

        The future's result is the reservation's last `State`. For a worker that restarts itself, the result comes once
        the old process has gone.
        """
        request = Request.RELEASE_FOR_RETRY if will_retry else Request.RELEASE

        async def release() -> object:
            # A claim that is still under way would otherwise take the worker after the release.
            if self._claiming is None or not await asyncio.wrap_future(self._claiming):
                return State.RELEASED
            if self._polling is not None:
                self._polling.cancel()

            while not (reply := await self._ask(request)):
                pass
            with suppress(WorkerUnreachable):
                while reply == [State.RESTARTING] and await self._ask(request) == reply:
                    pass
            return reply[0]

        return self._relay.spawn(release())

    def restart(self) -> None:
        """Have the worker's nanny, if it has one, kill and replace the worker."""

        async def restart() -> None:
            timeout: Any = self._timeouts.restart
            with suppress(Exception):  # The nanny may be as unreachable as the worker.
                await self._client.restart_workers([self._worker.address], timeout, raise_for_error=False)

        if self._worker.nanny is not None:
            self._relay.spawn(restart())

    def ask_whether_killed_for_memory(self) -> Future[bool]:
        """Ask a dead worker's nanny whether the nanny or the kernel killed the worker for running out of memory."""

        async def ask_nanny() -> bool:
            if self._worker.nanny is None or self.snapshot is None:
                return False
            scheduler: Any = self._client.scheduler
            arguments = pickle.dumps((self.snapshot,))
            message = {"op": "run", "function": pickle.dumps(was_killed_for_memory), "args": arguments}
            with suppress(Exception):  # No answer is no evidence.
                replies = await scheduler.broadcast(msg=message, workers=[self._worker.nanny], on_error="ignore")
                return any(reply.get("result") is True for reply in replies.values())
            return False

        return self._relay.spawn(ask_nanny())

    async def _poll(self) -> None:
        """Deliver the worker's messages until the worker is released or lost. Each poll renews the reservation."""
        try:
            while True:
                for message in await self._ask(Request.POLL):
                    self._deliver(message)
        except WorkerUnreachable as unreachable:
            self._deliver(unreachable)

    async def _ask(self, request: Request) -> list[object]:
        message = {
            "op": handlers.OPERATION,
            "pool_id": self._pool_id,
            "request": request.value,
            "seconds": self._poll_seconds,
        }
        answer = await self._relay.call(self._worker.address, message)
        if answer is None:
            raise WorkerUnreachable("it was restarted, or gave the run up")
        if isinstance(answer, dict):  # This is how Dask describes an exception in a handler.
            raise WorkerUnreachable(f"it cannot answer ({answer['exception_text']})")

        reply: list[object] = pickle.loads(answer)
        return reply
