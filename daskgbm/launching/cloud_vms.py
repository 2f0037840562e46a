"""The life of a cloud's machines: started within a deadline, and deleted whatever happens."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from types import TracebackType
from typing import Any

import dask
from distributed import Client, Status
from distributed.utils import LoopRunner, sync

from daskgbm.cluster.local import defer_interrupts
from daskgbm.errors import DaskGBMError
from daskgbm.events import notice
from daskgbm.launching.cloud import CloudRequest, with_key
from daskgbm.launching.tls import make_security

_TEARDOWN_SECONDS = 600
_KEEP_ALIVE_SECONDS = 60


class CloudMachines:
    def __init__(self, make: Callable[..., Any], order: CloudRequest, key: Path | None) -> None:
        self._make, self._order, self._key = make, order, key
        self._runner, self._stack = LoopRunner(asynchronous=False), ExitStack()
        self._cluster: Any = None
        self._life: asyncio.Task[None] | None = None

    def __enter__(self) -> "CloudMachines":
        # dask-cloudprovider turns TLS on for the whole process, and does not turn it off again.
        comm = deepcopy(dask.config.get("distributed.comm"))
        self._stack.enter_context(dask.config.set({**self._order.dask_config, "distributed.comm": comm}))
        self._runner.start()
        self._stack.callback(self._runner.stop)
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        with defer_interrupts(), self._stack:
            sync(self._runner.loop, self._tear_down)

    @property
    def head_status(self) -> int | None:
        """1 once the scheduler is gone."""
        return 1 if self._life is None or self._life.done() else None

    def start(self, timeout: float) -> str:
        """The scheduler's address, once all workers have joined."""
        return sync(self._runner.loop, self._start, timeout)

    async def _start(self, timeout: float) -> str:
        ready: asyncio.Future[Any] = asyncio.Future()
        self._life = asyncio.create_task(self._live(ready))
        await asyncio.wait([ready, self._life], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if self._life.done():
            error = self._life.exception()
            raise DaskGBMError(f"Cannot start the machines: {type(error).__name__}: {error}") from error
        if not ready.done():
            raise DaskGBMError(f"The {self._order.workers} workers did not all join within {timeout:g} s.")
        return str(ready.result())

    async def _live(self, ready: asyncio.Future[Any]) -> None:
        self._cluster = self._make(asynchronous=True, **with_key(self._order.arguments, self._key))
        await self._cluster
        address = self._cluster.scheduler.external_address or self._cluster.scheduler.address
        async with Client(
            address, security=make_security(self._key), asynchronous=True, set_as_default=False
        ) as client:
            await client.wait_for_workers(self._order.workers)
            ready.set_result(address)
            while True:  # An idle scheduler shuts down, which is meant for when this process is dead.
                await asyncio.sleep(_KEEP_ALIVE_SECONDS)
                await client.submit(int, pure=False)

    def _machines(self) -> list[Any]:
        made = () if self._cluster is None else (*self._cluster._created, getattr(self._cluster, "scheduler", None))
        return [machine for machine in made if machine is not None]

    async def _tear_down(self) -> None:
        """Machine by machine: closing a cluster that has not finished starting leaves its machines running."""
        # A provider's call to create a machine cannot be cancelled, and a machine cannot be deleted before it exists.
        deadline = time.monotonic() + _TEARDOWN_SECONDS
        while any(map(_is_being_created, self._machines())) and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        machines = self._machines()
        unsettled = [machine for machine in machines if _is_being_created(machine)]
        if self._life is not None:
            self._life.cancel()
        closing = (asyncio.wait_for(machine.close(), _TEARDOWN_SECONDS) for machine in machines)
        for machine, outcome in zip(machines, await asyncio.gather(*closing, return_exceptions=True), strict=True):
            if isinstance(outcome, BaseException) or machine in unsettled:
                notice(f"Warning: {machine.name} may still be running, and billed. Delete it yourself. ({outcome!r})")
        if self._cluster is not None:
            self._cluster.status = Status.closed


def _is_being_created(machine: Any) -> bool:
    """A machine holds its lock while it starts, and has an address once it exists."""
    return machine.address is None and bool(machine.lock.locked())
