"""What the ranks of an attempt do together, through XGBoost's communicator."""

import ctypes
import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xgboost import collective
from xgboost.core import _LIB

from daskgbm.cluster.tracker import Rendezvous
from daskgbm.errors import DaskGBMError

#: Ranks wait for each other at the end of ingest, however uneven it was. The driver watches for lost ones.
_PATIENCE_SECONDS = 7 * 24 * 3600


def _log(message: bytes) -> None:
    """Takes this thread's messages from XGBoost, which prints each rank's number whatever the verbosity."""
    level = logging.DEBUG if b" got rank " in message else logging.WARNING
    logging.getLogger("daskgbm").log(level, "%s", message.decode(errors="replace").strip())


_LOG_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(_log)


@contextmanager
def joined(rendezvous: Rendezvous | None, rank: int) -> Iterator[None]:
    if rendezvous is None:
        yield
        return
    # The tracker sorts the ids as strings.
    options: Rendezvous = {"dmlc_task_id": f"{rank:08d}", "dmlc_timeout": _PATIENCE_SECONDS, "dmlc_retry": 1}
    _LIB.XGBRegisterLogCallback(_LOG_CALLBACK)
    with collective.CommunicatorContext(**rendezvous, **options):
        yield


def total(values: NDArray[Any]) -> NDArray[Any]:
    if not collective.is_distributed():
        return values
    return collective.allreduce(values.ravel(), collective.Op.SUM).reshape(values.shape)


def anyone(*wishes: bool) -> list[bool]:
    """For each wish, whether any rank has it."""
    return [bool(count) for count in total(np.array(wishes, np.int32))]


def require_same_model(model: bytes) -> None:
    if not collective.is_distributed():
        return
    mine = np.frombuffer(hashlib.blake2b(model, digest_size=8).digest(), np.uint8).astype(np.int64)
    if anyone(not np.array_equal(total(mine), mine * collective.get_world_size()))[0]:
        raise DaskGBMError(
            "The workers have grown different trees, so the model would be wrong. Do their versions differ?"
        )
