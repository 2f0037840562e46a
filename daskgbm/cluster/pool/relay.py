"""On the scheduler, the relay that passes a driver's requests to the workers, which a client often cannot reach.

All requests of a pool share one connection to the scheduler, and travel in batches. With `Scheduler.broadcast`, each
unanswered poll would take one of the 512 connections that Dask allows a client and a scheduler. The driver's end is in
`pool.relay_client`.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.comm import Comm
from distributed.core import ConnectionPool

#: The name of the Dask operation that turns a connection into a stream of requests and replies.
OPERATION = "daskgbm-relay"
#: A worker has one or two requests at a time, so the number of workers already bounds the connections.
_MAX_CONNECTIONS = 2**20
_LEFT_THE_CLUSTER = "it left the cluster"


class Relay(SchedulerPlugin):
    """Serves all drivers of a cluster, from the first run until the scheduler closes. It keeps nothing about a run.

    A request is ``[number, address, message]``. Its reply is ``[number, answer, reason]``, where the reason is
    ``None`` unless the worker is lost.
    """

    name = OPERATION
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._connections = await ConnectionPool(
            limit=_MAX_CONNECTIONS, deserialize=False, connection_args=scheduler.connection_args
        )
        #: The requests that each worker has yet to answer, by the worker's address.
        self._calls: defaultdict[str, set[asyncio.Task[None]]] = defaultdict(set)
        scheduler.handlers[OPERATION] = self._serve

    def remove_worker(self, scheduler: Scheduler, worker: str, **details: Any) -> None:
        for call in self._calls.pop(worker, ()):
            call.cancel()
        self._connections.remove(worker)

    async def close(self) -> None:
        await self._connections.close()

    async def _serve(self, comm: Comm, batch_seconds: float) -> None:
        """Pass on the requests of one pool, until its connection closes."""
        replies: asyncio.Queue[list[Any]] = asyncio.Queue()
        writing = asyncio.create_task(write_batches(comm, replies, batch_seconds))
        try:
            with suppress(OSError):
                while True:
                    for number, address, message in await comm.read():
                        self._start_call(number, address, message, replies)
        finally:
            writing.cancel()

    def _start_call(self, number: int, address: str, message: Any, replies: asyncio.Queue[list[Any]]) -> None:
        if address not in self._scheduler.workers:
            replies.put_nowait([number, None, _LEFT_THE_CLUSTER])
            return

        def reply(call: asyncio.Task[Any]) -> None:
            calls.discard(call)
            if call.cancelled():
                replies.put_nowait([number, None, _LEFT_THE_CLUSTER])
            elif call.exception() is not None:
                replies.put_nowait([number, None, "its connection closed"])
            else:
                replies.put_nowait([number, call.result(), None])

        calls = self._calls[address]
        call = asyncio.create_task(self._call(address, message))
        calls.add(call)
        call.add_done_callback(reply)

    async def _call(self, address: str, message: Any) -> Any:
        comm = await self._connections.connect(address)
        try:
            await comm.write(message)
            return await comm.read()
        except BaseException:
            comm.abort()  # A late answer must not be taken for that of the next request.
            raise
        finally:
            self._connections.reuse(address, comm)


async def write_batches(comm: Comm, items: asyncio.Queue[list[Any]], batch_seconds: float) -> None:
    """Write the queue's items in lists, at most one list in ``batch_seconds``. A failure closes the connection."""
    try:
        while True:
            batch = [await items.get()]
            batch += [items.get_nowait() for _ in range(items.qsize())]
            await comm.write(batch)
            del batch  # It may hold a model, and the next batch may be far off.
            await asyncio.sleep(batch_seconds)
    except Exception:
        comm.abort()  # The readers at both ends then raise.
