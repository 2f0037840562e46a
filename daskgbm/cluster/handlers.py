"""On a worker, the entry points for the driver: claiming the worker, running a job, and answering requests."""

import asyncio
import pickle
import time
from enum import Enum

from distributed import Worker, get_worker

from daskgbm.cluster import peers
from daskgbm.cluster.failure import WorkerSnapshot
from daskgbm.cluster.job_payload import JobPayload, unpack_job
from daskgbm.cluster.leases import get_registry
from daskgbm.cluster.lifecycle import State
from daskgbm.cluster.reservation import Reservation
from daskgbm.cluster.timeouts import POLL_SECONDS, Timeouts
from daskgbm.cluster.worker_context import WorkerContext

#: The name of the Dask operation that carries a `Request`.
OPERATION = "daskgbm"
_RELEASE_CHECK_SECONDS = 0.01

#: The latest reservation of each worker in this process, by the worker's address. It may have ended.
_reservations: dict[str, Reservation] = {}


class Request(Enum):
    """What the driver can ask of a worker that it has reserved. Every request also renews the reservation."""

    #: The reply is the messages since the last poll.
    POLL = "poll"
    #: The job is to end as soon as it has a result to hand over. The reply is empty.
    FINISH = "finish"
    #: The job is to stop at once. The reply is empty while it does, and then holds the reservation's last `State`.
    RELEASE = "release"
    #: The same, but another attempt will follow.
    RELEASE_FOR_RETRY = "release for retry"

    @property
    def is_release(self) -> bool:
        return self in (Request.RELEASE, Request.RELEASE_FOR_RETRY)


def claim(pool_id: str, scratch: str | None, timeouts: Timeouts, dask_worker: Worker) -> WorkerSnapshot | None:
    """Reserve this worker for a pool, or return ``None`` if another pool has the worker.

    This runs on the worker's event loop, so two claims cannot overlap.
    """
    latest = _reservations.get(dask_worker.address)
    if latest is not None and not latest.lifecycle.has_ended:
        return None

    # Requests get a handler of their own, because Client.run would log a line for every poll.
    async def handle(pool_id: str, request: str, seconds: float = POLL_SECONDS) -> bytes | None:
        reply = await answer_request(_reservations[dask_worker.address], pool_id, Request(request), seconds)
        return None if reply is None else pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)

    dask_worker.handlers[OPERATION] = handle
    peers.install_handler(dask_worker)
    get_registry(dask_worker)  # The run's lease may reach a worker that has cached nothing.
    _reservations[dask_worker.address] = Reservation(pool_id, dask_worker, scratch, timeouts)
    return WorkerSnapshot.take()


def run_job(pool_id: str, payload: JobPayload) -> None:
    """Run a job in the pool's reservation. This is the Dask task behind every job.

    If Dask runs the task again on a restarted worker, it finds no reservation and does nothing.
    """
    reservation = _reservations.get(get_worker().address)
    if reservation is not None and reservation.pool_id == pool_id and not reservation.lifecycle.has_ended:
        reservation.run_job(_unpack_and_run, payload)


def _unpack_and_run(context: WorkerContext, payload: JobPayload) -> object:
    job, argument = unpack_job(context, payload)
    return job(context, argument)


async def answer_request(
    reservation: Reservation, pool_id: str, request: Request, seconds: float = POLL_SECONDS
) -> list[object] | None:
    """Return the reply to a pool's request, or ``None`` if the pool has lost the worker without releasing it.

    The reply is held back for at most ``seconds``, while there is something to wait for.
    """
    lifecycle = reservation.lifecycle
    if reservation.pool_id != pool_id:
        return [State.RELEASED] if request.is_release else None
    if lifecycle.has_ended:
        return [lifecycle.state] if request.is_release else None

    reservation.renew()
    if request is Request.POLL:
        return await reservation.poll(seconds)
    if request is Request.FINISH:
        lifecycle.move_to(State.FINISHING)
        return []

    lifecycle.release(will_retry=request is Request.RELEASE_FOR_RETRY)
    began = time.monotonic()
    while not lifecycle.has_ended and (waited := time.monotonic() - began) < seconds:
        if lifecycle.state is State.RESTARTING and waited >= POLL_SECONDS:
            break  # The driver must hear of this before the process ends.
        await asyncio.sleep(_RELEASE_CHECK_SECONDS)
    return [] if lifecycle.state is State.STOPPING else [lifecycle.state]
