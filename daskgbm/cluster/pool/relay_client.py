"""On the driver, the one connection to the scheduler's `Relay` that carries all requests of a pool."""

import asyncio
import itertools
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from distributed import Client

from daskgbm.cluster.pool import relay
from daskgbm.cluster.pool.failures import WorkerUnreachable
from daskgbm.errors import InputError

T = TypeVar("T")
#: The unanswered requests are checked this often for a stall.
_TICK_SECONDS = 1.0


@dataclass
class _Call:
    """A request that has no reply yet."""

    #: Gets the worker's answer, or the exception to raise.
    outcome: asyncio.Future[Any]
    #: The wait is counted in ticks, so that the time for which this process was suspended does not count.
    ticks: int = 0


class RelayClient:
    """Sends requests to the workers during one attempt.

    The requests run on the client's event loop, so they go on whatever the driver's thread is doing.
    """

    def __init__(self, client: Client, *, stall_seconds: float, batch_seconds: float) -> None:
        self._client = client
        self._stall_seconds = stall_seconds
        self._batch_seconds = batch_seconds
        self._numbers = itertools.count()
        self._calls: dict[int, _Call] = {}
        self._requests: asyncio.Queue[list[Any]] = asyncio.Queue()
        #: Why the connection has ended, if it has.
        self._error: Exception | None = None
        self._tasks: list[Future[None]] = []

    def open(self) -> None:
        """Begin to connect. Requests wait for the connection."""
        self._tasks = [self.spawn(self._run_connection()), self.spawn(self._watch_for_stalls())]

    def close(self) -> None:
        for task in self._tasks:
            with suppress(RuntimeError):  # The client has closed.
                task.cancel()

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Run a coroutine on the client's event loop."""
        loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)

    async def call(self, address: str, message: dict[str, Any]) -> Any:
        """Return a worker's answer, or raise `WorkerUnreachable` once the worker leaves the cluster or stalls."""
        if self._error is not None:
            raise _explain_broken_relay(self._error)

        number = next(self._numbers)
        call = self._calls[number] = _Call(asyncio.get_running_loop().create_future())
        self._requests.put_nowait([number, address, message])
        try:
            outcome = await call.outcome
        finally:
            self._calls.pop(number, None)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _run_connection(self) -> None:
        error: Exception = OSError("the attempt has ended")
        try:
            await self._client.register_plugin(relay.Relay())
            await self._exchange_batches()
        except Exception as cause:
            error = cause
        finally:
            self._error = error
            for number in list(self._calls):
                self._resolve(number, _explain_broken_relay(error))

    async def _exchange_batches(self) -> None:
        scheduler: Any = self._client.scheduler
        connections = self._client.rpc
        comm = await connections.connect(scheduler.address)
        writing = None
        try:
            await comm.write({"op": relay.OPERATION, "batch_seconds": self._batch_seconds, "reply": False})
            writing = asyncio.create_task(relay.write_batches(comm, self._requests, self._batch_seconds))
            while True:
                for number, answer, reason in await comm.read():
                    self._resolve(number, answer if reason is None else WorkerUnreachable(reason))
        finally:
            if writing is not None:
                writing.cancel()
            comm.abort()
            connections.reuse(scheduler.address, comm)

    async def _watch_for_stalls(self) -> None:
        reason = f"it has not answered for {self._stall_seconds:g} s"
        while self._error is None:
            await asyncio.sleep(_TICK_SECONDS)
            for number, call in list(self._calls.items()):
                # A call's first tick may come at once, so it does not count.
                if call.ticks * _TICK_SECONDS >= self._stall_seconds:
                    self._resolve(number, WorkerUnreachable(reason, stalled=True))
                call.ticks += 1

    def _resolve(self, number: int, outcome: Any) -> None:
        call = self._calls.pop(number, None)
        if call is not None and not call.outcome.done():
            call.outcome.set_result(outcome)


def _explain_broken_relay(error: Exception) -> Exception:
    if isinstance(error, ImportError):
        return InputError(f"The scheduler needs the same version of daskgbm installed as this process: {error}")
    return WorkerUnreachable(f"it cannot be reached ({error})")
