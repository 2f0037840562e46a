"""The tracker, the communicator and the allreduce calls through which the ranks of an attempt work together.

This code runs on the workers. A collective call must be made by every rank, in the same order. Outside a communicator
the caller counts as the only rank.
"""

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

#: The arguments with which a rank finds the tracker.
Rendezvous = dict[str, Any]

#: The longest that a rank waits for its peers, as after an uneven ingest. The driver notices a lost peer sooner.
_PEER_TIMEOUT_SECONDS = 4 * 3600
_TRACKER_CLOSE_SECONDS = 1
_TRACKER_KEY = "tracker"
#: XGBoost's messages with these words are logged at debug level, and all others as warnings.
_ROUTINE_MESSAGES = (b" got rank ", b"/collective/", b"Empty dataset at worker")


class Tracker:
    """XGBoost's tracker, which introduces the ranks to each other. It runs on rank 0's worker, for one attempt.

    A tracker is never reused: a rank that joins it a second time makes the workers on other hosts exit.
    """

    def __init__(self, ranks: int, host: str) -> None:
        self._tracker = RabitTracker(ranks, host, sortby="task", timeout=_PEER_TIMEOUT_SECONDS)
        with config_context(verbosity=0):  # The driver reports what goes wrong.
            self._tracker.start()
        self.rendezvous: Rendezvous = dict(self._tracker.worker_args())

    def close(self) -> None:
        def free_tracker() -> None:
            with suppress(XGBoostError):  # XGBoost raises if some rank has not disconnected properly.
                self._tracker.free()

        # Freeing blocks for as long as the tracker is talking to a frozen rank, so it gets a thread of its own.
        thread = threading.Thread(target=free_tracker, name="daskgbm-tracker", daemon=True)
        thread.start()
        thread.join(_TRACKER_CLOSE_SECONDS)


def _log_xgboost_message(message: bytes) -> None:
    """Pass a message from XGBoost to the logger. XGBoost prints some messages whatever its verbosity."""
    is_routine = any(words in message for words in _ROUTINE_MESSAGES)
    text = message.decode(errors="replace").strip()
    logging.getLogger("daskgbm").log(logging.DEBUG if is_routine else logging.WARNING, "%s", text)


_LOG_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(_log_xgboost_message)


def start_tracker(context: WorkerContext, ranks: int) -> Rendezvous:
    """Start a new tracker on this worker, in place of any earlier one."""
    context.drop(_TRACKER_KEY)
    # The tracker uses the worker's own view of its address, because the client may know the worker through a proxy.
    return context.get_or_create(_TRACKER_KEY, lambda: Tracker(ranks, context.worker.ip)).rendezvous


@contextmanager
def communicator(
    context: WorkerContext, rendezvous: Rendezvous | None, rank: int, device: str, *, holds_much_memory: bool = False
) -> Iterator[None]:
    """Make this thread a rank for the length of the block. A lone rank has no ``rendezvous``.

    The worker's ``context`` learns how to interrupt the rank while it is blocked inside XGBoost.

    An error in the block is reported to the driver before the rank leaves the communicator. Leaving waits inside NCCL
    for the node's other ranks, which may never come.
    """
    sockets = CollectiveSockets()
    on_gpu = device == "cuda"
    context.blocking = Blocking(
        sockets.abort, uses_nccl=on_gpu and rendezvous is not None, holds_much_memory=on_gpu or holds_much_memory
    )
    if rendezvous is None:
        yield
        return

    options: Rendezvous = {
        "dmlc_task_id": f"{rank:08d}",  # The tracker sorts the ids as strings.
        "dmlc_timeout": _PEER_TIMEOUT_SECONDS,
        "dmlc_retry": 1,
    }
    _LIB.XGBRegisterLogCallback(_LOG_CALLBACK)  # The callback belongs to this thread.
    xgboost_communicator = collective.CommunicatorContext(**rendezvous, **options)
    try:
        with sockets.track():
            xgboost_communicator.__enter__()
        if rendezvous["dmlc_tracker_uri"] in ("127.0.0.1", "::1"):  # All ranks are then on this machine.
            sockets.restrict_to_loopback()
        yield
    except BaseException as error:
        if isinstance(error, Exception):
            context.report_failure(error)
        sockets.shutdown()  # Peers that wait on sockets then fail at once, even if the tracker is gone.
        raise
    finally:
        # At this point the model is either agreed on or lost, so a failure to disconnect changes nothing.
        with sockets.track(), suppress(XGBoostError):
            xgboost_communicator.__exit__()


def allreduce_sum(values: NDArray[Any]) -> NDArray[Any]:
    """Return the elementwise sum of all ranks' arrays."""
    if not collective.is_distributed():
        return values
    return collective.allreduce(values.ravel(), collective.Op.SUM).reshape(values.shape)


def allreduce_any(*flags: bool) -> list[bool]:
    """Return, for each flag, whether it is true on any rank."""
    return [bool(count) for count in allreduce_sum(np.array(flags, np.int32))]


def mean_by_rows(values: Mapping[str, float], rows: float) -> dict[str, float]:
    """Return the mean of all ranks' values, weighted by each rank's ``rows``. A rank with no rows needs no values."""
    if not collective.is_distributed():
        return dict(values)

    rows_by_rank = np.zeros(collective.get_world_size())
    rows_by_rank[collective.get_rank()] = rows
    rows_by_rank = allreduce_sum(rows_by_rank)

    # A rank with no rows does not know the names, so they come from the rank with the most rows.
    names = collective.broadcast(list(values), int(rows_by_rank.argmax()))
    sums = allreduce_sum(np.array([rows * values[name] if rows else 0 for name in names], np.float64))
    return dict(zip(names, (sums / rows_by_rank.sum()).tolist(), strict=True))


def require_same_model(model: bytes) -> None:
    """Raise on every rank unless all ranks have the same model."""
    if not collective.is_distributed():
        return

    checksum = np.frombuffer(hashlib.blake2b(model, digest_size=8).digest(), np.uint8).astype(np.int64)
    differs_here = not np.array_equal(allreduce_sum(checksum), checksum * collective.get_world_size())
    (differs_anywhere,) = allreduce_any(differs_here)
    if differs_anywhere:
        raise DaskGBMError(
            "The workers have grown different trees, so the model would be wrong. Do their versions differ?"
        )
