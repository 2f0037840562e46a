"""Creating a cloud's virtual machines within a deadline, and deleting them whatever happens."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Status
from distributed.utils import LoopRunner, sync

from daskgbm.cluster.local import defer_interrupts
from daskgbm.errors import DaskGBMError
from daskgbm.events import notice
from daskgbm.launching.launchers.cloud_request import CloudRequest, add_tls_key
from daskgbm.launching.tls import make_security

_TEARDOWN_SECONDS = 600
_KEEP_ALIVE_SECONDS = 60
_POLL_SECONDS = 0.1


class CloudMachines:
    """The virtual machines of one launch. Leaving the ``with`` block deletes them, even if some are still starting.

    The object lives in the launching process. It drives the provider's cluster from an event loop in another thread.
    """

    def __init__(self, cluster_class: Callable[..., Any], request: CloudRequest, key: Path | None) -> None:
        self._cluster_class = cluster_class
        self._request = request
        self._key = key
        self._loop_runner = LoopRunner(asynchronous=False)
        self._stack = ExitStack()
        self._cluster: Any = None
        self._cluster_task: asyncio.Task[None] | None = None

    def __enter__(self) -> "CloudMachines":
        # dask-cloudprovider turns TLS on in Dask's global configuration, and never off. So it gets a copy to change.
        comm_config = deepcopy(dask.config.get("distributed.comm"))
        self._stack.enter_context(dask.config.set({**self._request.dask_config, "distributed.comm": comm_config}))
        self._loop_runner.start()
        self._stack.callback(self._loop_runner.stop)
        return self

    def __exit__(self, *exception: object) -> None:
        with defer_interrupts(), self._stack:
            sync(self._loop_runner.loop, self._delete_machines)

    def start(self, timeout: float) -> str:
        """Create the machines, and return the scheduler's address once all workers have joined."""
        return sync(self._loop_runner.loop, self._start, timeout)

    def poll_scheduler(self) -> int | None:
        """Return ``None`` while the scheduler answers, and the exit status 1 once it is gone."""
        return 1 if self._cluster_task is None or self._cluster_task.done() else None

    async def _start(self, timeout: float) -> str:
        ready: asyncio.Future[Any] = asyncio.Future()
        self._cluster_task = asyncio.create_task(self._run_cluster(ready))
        await asyncio.wait([ready, self._cluster_task], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

        if self._cluster_task.done():
            error = self._cluster_task.exception()
            raise DaskGBMError(f"Cannot start the machines: {type(error).__name__}: {error}") from error
        if not ready.done():
            raise DaskGBMError(f"The {self._request.workers} workers did not all join within {timeout:g} s.")
        return str(ready.result())

    async def _run_cluster(self, ready: asyncio.Future[Any]) -> None:
        """Start the cluster, set ``ready`` to the scheduler's address, and keep the scheduler busy until canceled."""
        self._cluster = self._cluster_class(asynchronous=True, **add_tls_key(self._request.arguments, self._key))
        await self._cluster

        address = self._cluster.scheduler.external_address or self._cluster.scheduler.address
        security = make_security(self._key)
        async with Client(address, security=security, asynchronous=True, set_as_default=False) as client:
            await client.wait_for_workers(self._request.workers)
            ready.set_result(address)

            # The scheduler shuts down when it is idle, which must happen only after this process has died.
            while True:
                await asyncio.sleep(_KEEP_ALIVE_SECONDS)
                await client.submit(int, pure=False)

    async def _delete_machines(self) -> None:
        """Close each machine by itself. Closing a cluster that is still starting would leave its machines running."""
        # A provider's call to create a machine cannot be canceled, and a machine cannot be deleted before it exists.
        deadline = time.monotonic() + _TEARDOWN_SECONDS
        while any(map(_is_being_created, self._list_machines())) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)

        machines = self._list_machines()
        still_being_created = [machine for machine in machines if _is_being_created(machine)]
        if self._cluster_task is not None:
            self._cluster_task.cancel()

        deletions = [asyncio.wait_for(machine.close(), _TEARDOWN_SECONDS) for machine in machines]
        outcomes = await asyncio.gather(*deletions, return_exceptions=True)
        for machine, outcome in zip(machines, outcomes, strict=True):
            if isinstance(outcome, BaseException) or machine in still_being_created:
                notice(f"Warning: {machine.name} may still be running, and billed. Delete it yourself. ({outcome!r})")
        if self._cluster is not None:
            self._cluster.status = Status.closed

    def _list_machines(self) -> list[Any]:
        """Return the workers' machines and the scheduler's, as far as the cluster has requested them."""
        if self._cluster is None:
            return []
        machines = [*self._cluster._created, getattr(self._cluster, "scheduler", None)]
        return [machine for machine in machines if machine is not None]


def _is_being_created(machine: Any) -> bool:
    # A machine holds its lock while it starts, and has an address once it exists.
    return machine.address is None and bool(machine.lock.locked())
