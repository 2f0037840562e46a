"""On the driver, finding out which workers the cluster has."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from distributed import Client

from daskgbm.cluster.timeouts import Timeouts, load_timeouts
from daskgbm.errors import DaskGBMError

_LIST_WORKERS_RETRY_SECONDS = 0.1
#: The list grows with the workers, so the pause between two requests for it does too.
_LIST_SECONDS_PER_WORKER = 0.002


@dataclass(frozen=True)
class WorkerInfo:
    """What the scheduler knows of a worker."""

    address: str
    name: str
    host: str
    #: The address of the worker's nanny, if it has one.
    nanny: str | None


def wait_for_workers(
    client: Client,
    suspect: Collection[str] = (),
    wanted: int = 1,
    seconds: float = 0,
    *,
    timeouts: Timeouts | None = None,
) -> list[WorkerInfo]:
    """Return the cluster's workers, once ``wanted`` of them are there or ``seconds`` have passed.

    A worker at a ``suspect`` address counts only after a new heartbeat: it may be a lost worker, or its replacement.
    """
    empty_seconds = (timeouts or load_timeouts()).empty_cluster
    scheduler: Any = client.scheduler
    first_heartbeats: dict[str, float] = {}
    began = time.monotonic()
    while True:
        try:
            # Without n_workers, Dask lists only the first few.
            identity = client.sync(scheduler.identity, n_workers=-1, callback_timeout=empty_seconds)
        except (OSError, RuntimeError, AttributeError) as error:
            raise DaskGBMError(f"The Dask scheduler cannot be reached: {error}") from error

        workers = []
        for address, info in identity["workers"].items():
            first_heartbeat = first_heartbeats.setdefault(address, info["last_seen"])
            if address not in suspect or info["last_seen"] != first_heartbeat:
                workers.append(WorkerInfo(address, str(info["name"]), info["host"], info["nanny"]))

        waited = time.monotonic() - began
        if len(workers) >= wanted or (workers and waited >= seconds):
            # The length of the name puts worker 2 before worker 10.
            return sorted(workers, key=lambda worker: (worker.host, len(worker.name), worker.name, worker.address))
        if waited > empty_seconds:
            raise DaskGBMError(f"The cluster has had no workers for {empty_seconds:.0f} s.")
        time.sleep(max(_LIST_WORKERS_RETRY_SECONDS, _LIST_SECONDS_PER_WORKER * len(workers)))
