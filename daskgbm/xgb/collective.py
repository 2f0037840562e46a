"""What the ranks of an attempt do together, through XGBoost's communicator."""

import ctypes
import hashlib
import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xgboost import collective, config_context
from xgboost.core import _LIB, XGBoostError
from xgboost.tracker import RabitTracker

from daskgbm.cluster.stopping import Blocking
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.errors import DaskGBMError
from daskgbm.xgb.sockets import CollectiveSockets

Rendezvous = dict[str, Any]
#: The longest that a rank waits for its peers, as after an uneven ingest. The driver notices lost ones sooner.
PATIENCE_SECONDS = 4 * 3600


class Tracker:
    """Where the ranks of one attempt meet. Used again, it would make workers on other hosts exit."""

    def __init__(self, ranks: int, host: str) -> None:
        self._tracker = RabitTracker(ranks, host, sortby="task", timeout=PATIENCE_SECONDS)
        with config_context(verbosity=0):  # The driver reports what goes wrong.
            self._tracker.start()
        self.rendezvous: Rendezvous = dict(self._tracker.worker_args())

    def close(self) -> None:
        def free() -> None:
            with suppress(XGBoostError):  # Not all ranks took their leave.
                self._tracker.free()

        # It blocks for as long as it is in the middle of talking to a frozen rank.
        thread = threading.Thread(target=free, name="daskgbm-tracker", daemon=True)
        thread.start()
        thread.join(1)


def _log(message: bytes) -> None:
    """Takes this thread's messages from XGBoost, which prints some whatever the verbosity."""
    routine = any(words in message for words in (b" got rank ", b"/collective/", b"Empty dataset at worker"))
    text = message.decode(errors="replace").strip()
    logging.getLogger("daskgbm").log(logging.DEBUG if routine else logging.WARNING, "%s", text)


_LOG_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(_log)


def start_tracker(context: WorkerContext, ranks: int) -> Rendezvous:
    """Start a new tracker on this worker, in place of any earlier one."""
    context.drop("tracker")
    # The worker's own view of its address: the client may know it through a proxy.
    return context.get_or_create("tracker", lambda: Tracker(ranks, context.worker.ip)).rendezvous


@contextmanager
def communicator(
    context: WorkerContext, rendezvous: Rendezvous | None, rank: int, device: str, *, holds_much_memory: bool = False
) -> Iterator[None]:
    """Be a rank of the group in this thread, under the desk's supervision. A lone rank has no ``rendezvous``.

    An error in the block reaches the driver before the rank leaves the communicator. Leaving waits inside NCCL for
    the node's other ranks, which may never come.
    """
    sockets, on_gpu = CollectiveSockets(), device == "cuda"
    context.blocking = Blocking(
        sockets.abort, uses_nccl=on_gpu and rendezvous is not None, holds_much_memory=on_gpu or holds_much_memory
    )
    if rendezvous is None:
        yield
        return
    # The tracker sorts the ids as strings.
    options: Rendezvous = {"dmlc_task_id": f"{rank:08d}", "dmlc_timeout": PATIENCE_SECONDS, "dmlc_retry": 1}
    _LIB.XGBRegisterLogCallback(_LOG_CALLBACK)
    communicator = collective.CommunicatorContext(**rendezvous, **options)
    try:
        with sockets.track():
            communicator.__enter__()
        if rendezvous["dmlc_tracker_uri"] in ("127.0.0.1", "::1"):  # All ranks are on this machine, then.
            sockets.restrict_to_loopback()
        yield
    except BaseException as error:
        if isinstance(error, Exception):
            context.report_failure(error)
        sockets.shutdown()  # Peers that wait on sockets then fail at once, even if the tracker is gone.
        raise
    finally:
        # By now the model is either agreed on or lost, so a failure to take leave changes nothing.
        with sockets.track(), suppress(XGBoostError):
            communicator.__exit__()


def allreduce_sum(values: NDArray[Any]) -> NDArray[Any]:
    if not collective.is_distributed():
        return values
    return collective.allreduce(values.ravel(), collective.Op.SUM).reshape(values.shape)


def mean_by_rows(values: Mapping[str, float], rows: float) -> dict[str, float]:
    """The mean of the ranks' values. A rank with no rows has none."""
    if not collective.is_distributed():
        return dict(values)
    counts = allreduce_sum(rows * (np.arange(collective.get_world_size()) == collective.get_rank()).astype(np.float64))
    names = collective.broadcast(list(values), int(counts.argmax()))
    sums = allreduce_sum(np.array([rows * values[name] if rows else 0 for name in names], np.float64))
    return dict(zip(names, (sums / counts.sum()).tolist(), strict=True))


def allreduce_any(*wishes: bool) -> list[bool]:
    """For each wish, whether any rank has it."""
    return [bool(count) for count in allreduce_sum(np.array(wishes, np.int32))]


def require_same_model(model: bytes) -> None:
    if not collective.is_distributed():
        return
    mine = np.frombuffer(hashlib.blake2b(model, digest_size=8).digest(), np.uint8).astype(np.int64)
    if allreduce_any(not np.array_equal(allreduce_sum(mine), mine * collective.get_world_size()))[0]:
        raise DaskGBMError(
            "The workers have grown different trees, so the model would be wrong. Do their versions differ?"
        )
