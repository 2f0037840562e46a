"""Sending a job to many workers, so that what their arguments have in common passes through the scheduler only once.

The driver calls `pack_job`, and each worker calls `unpack_job`. The common part may hold a model. If it is large, only
the first worker gets it from the driver, and every worker passes it on to a few others.
"""

import pickle
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any, cast

import cloudpickle

from daskgbm.cluster import peers
from daskgbm.cluster.worker_context import WorkerContext

#: If the copies of the common part take no more than this in all, every worker gets its copy from the driver.
MAX_COPIED_BYTES = 2**22
#: The common part travels in chunks, so that serving it takes little memory, and can begin before all has arrived.
_CHUNK_BYTES = 2**22
#: How many workers fetch the common part from one worker.
_FAN_OUT = 4
#: A worker asks again for a chunk after a pause that doubles, within these limits.
_MIN_PAUSE_SECONDS = 0.02
_MAX_PAUSE_SECONDS = 1.0
#: The key of the served chunks in the worker's context.
_CHUNKS = "job chunks"


@dataclass(frozen=True)
class JobPayload:
    """What the driver sends to one worker to have it run a job."""

    #: The pickled fields in which the worker's argument differs from those of the other workers.
    own_fields: bytes
    #: The pickled job and the rest of the argument, or ``None`` if the worker must fetch them from `parent`.
    common: bytes | None
    #: The name under which the workers serve the common part, or ``None`` if no worker needs to fetch it.
    name: str | None = None
    parent: str | None = None
    common_bytes: int = 0


def pack_job(job: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, JobPayload]:
    """Return each worker's payload, by its address.

    If the arguments are dataclasses, a field that is the very same object in all of them is pickled only once.
    """
    if not arguments:
        return {}
    addresses = list(arguments)
    build_argument, own_fields = _split_arguments(list(arguments.values()))
    common = cloudpickle.dumps((job, build_argument))
    is_small = len(common) * (len(addresses) - 1) <= MAX_COPIED_BYTES
    name = None if is_small else f"job-{uuid.uuid4().hex}"

    payloads = {}
    for index, address in enumerate(addresses):
        pickled_fields = cloudpickle.dumps(own_fields[index])
        if is_small or index == 0:
            payloads[address] = JobPayload(pickled_fields, common, name)
        else:
            payloads[address] = JobPayload(pickled_fields, None, name, addresses[(index - 1) // _FAN_OUT], len(common))
    return payloads


def unpack_job(context: WorkerContext, payload: JobPayload) -> tuple[Callable[[WorkerContext, Any], Any], Any]:
    """Return the job and this worker's argument. The common part is served to other workers until the next job."""
    context.drop(_CHUNKS)
    common: bytes | bytearray = bytearray(payload.common_bytes) if payload.common is None else payload.common
    if payload.name is not None:
        server = context.get_or_create(_CHUNKS, partial(_ChunkServer, context.worker.address, payload.name, common))
        if isinstance(common, bytearray):
            while (start := server.received_bytes) < len(common):
                chunk = _fetch_chunk(context, payload, start)
                common[start : start + len(chunk)] = chunk
                server.received_bytes += len(chunk)
        server.received_bytes = len(common)

    job, build_argument = pickle.loads(common)
    return job, build_argument(**pickle.loads(payload.own_fields))


def _split_arguments(arguments: Sequence[Any]) -> tuple[Callable[..., Any], list[dict[str, Any]]]:
    """Return a function that holds what the arguments share, and the keywords with which it builds each argument."""
    first = arguments[0]
    if all(argument is first for argument in arguments):
        return partial(_identity, value=first), [{} for _ in arguments]
    argument_type: Any = type(first)
    if not is_dataclass(first) or any(type(argument) is not argument_type for argument in arguments):
        return _identity, [{"value": argument} for argument in arguments]

    values = {field.name: getattr(first, field.name) for field in fields(first) if field.init}
    own_names = [
        name for name, value in values.items() if any(getattr(other, name) is not value for other in arguments)
    ]
    common_values = {name: value for name, value in values.items() if name not in own_names}
    own_fields = [{name: getattr(argument, name) for name in own_names} for argument in arguments]
    return partial(argument_type, **common_values), own_fields


def _identity(value: Any) -> Any:
    return value


def _fetch_chunk(context: WorkerContext, payload: JobPayload, start: int) -> bytes:
    """Return the chunk that begins at ``start``, once the parent has it. The driver notices a lost parent."""
    assert payload.parent is not None
    assert payload.name is not None
    pause = _MIN_PAUSE_SECONDS
    while (chunk := peers.fetch(payload.parent, payload.name, start)) is None:
        context.check()
        time.sleep(pause)
        pause = min(2 * pause, _MAX_PAUSE_SECONDS)
    return cast(bytes, chunk)


class _ChunkServer:
    """Serves a job's common part to other workers, as far as it has arrived on this worker."""

    def __init__(self, address: str, name: str, common: bytes | bytearray) -> None:
        self._address = address
        self._name = name
        self._common = common
        self.received_bytes = 0
        peers.register(address, name, self._serve_chunk)

    def close(self) -> None:
        peers.unregister(self._address, self._name)

    def _serve_chunk(self, start: int) -> bytes | None:
        return bytes(self._common[start : start + _CHUNK_BYTES]) if start < self.received_bytes else None
