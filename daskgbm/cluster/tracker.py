"""The meeting point of XGBoost's ranks. It runs on the scheduler, so that it outlives any of them."""

import asyncio
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, Scheduler
from distributed.comm import get_address_host

Rendezvous = dict[str, Any]
#: The longest that a rank waits for its peers to arrive.
_ARRIVAL_SECONDS = 600

_trackers: dict[str, Any] = {}


@contextmanager
def tracker(client: Client, ranks: int) -> Iterator[Rendezvous | None]:
    """The arguments with which ``ranks`` ranks find each other. One rank alone needs none."""
    if ranks == 1:
        yield None
        return
    name = uuid.uuid4().hex
    try:
        yield client.run_on_scheduler(_start, name, ranks)
    finally:
        with suppress(OSError, RuntimeError):  # The scheduler is gone, and the tracker with it.
            client.run_on_scheduler(_stop, name)


async def _start(name: str, ranks: int, dask_scheduler: Scheduler) -> Rendezvous:
    def start() -> Rendezvous:
        from xgboost import config_context
        from xgboost.tracker import RabitTracker

        # The scheduler's own view of its address: the client may know it through a proxy.
        host = get_address_host(dask_scheduler.address)
        _trackers[name] = started = RabitTracker(ranks, host, sortby="task", timeout=_ARRIVAL_SECONDS)
        with config_context(verbosity=0):  # The driver reports what goes wrong.
            started.start()
        return dict(started.worker_args())

    return await asyncio.to_thread(start)


async def _stop(name: str) -> None:
    def stop() -> None:
        # It raises if the ranks did not all take their leave, which the driver knows already.
        with suppress(KeyError, ValueError):
            _trackers.pop(name).free()

    await asyncio.to_thread(stop)
