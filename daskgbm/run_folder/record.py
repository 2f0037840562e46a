"""Reading run.json, which a user or a full disk may have damaged, and describing a failure for it."""

import json
import traceback
from collections.abc import Iterable, Mapping
from typing import Any

from daskgbm.errors import DaskGBMError
from daskgbm.storage.remote import redact

_STATUSES = ("running", "finished", "failed", "interrupted")


def parse_record(content: bytes | None) -> dict[str, Any]:
    """Return the content of run.json, or an empty dict if it is absent or a key that resuming needs is wrong."""
    try:
        record = json.loads(content or b"")
    except ValueError:
        return {}
    return record if isinstance(record, dict) and _is_sound(record) else {}


def _is_sound(record: Mapping[str, Any]) -> bool:
    recoveries, seconds = record.get("recoveries"), record.get("seconds", {})
    return (
        record.get("status") in _STATUSES
        and isinstance(record.get("rounds"), int)
        and isinstance(record.get("attempts"), int)
        and isinstance(record.get("user_files", []), list)
        and isinstance(recoveries, list)
        and all(map(_is_recovery, recoveries))
        and isinstance(seconds, dict)
        and all(isinstance(value, int | float) for value in seconds.values())
    )


def _is_recovery(entry: object) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("rounds"), int) and "reason" in entry


def describe_error(error: BaseException, storage_options: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the ``error`` entry of run.json, without the secrets of URLs and of the storage options."""
    # A worker's own traceback is a note on the error, so the driver's traceback includes it.
    message, trace = str(error), "".join(traceback.format_exception(error))
    for options in storage_options:
        message, trace = redact(message, options), redact(trace, options)
    return {"type": type(error).__name__, "message": message, "worker": _find_worker(error), "traceback": trace}


def _find_worker(error: BaseException | None) -> str | None:
    """Return the worker on which the error happened, or on which the error that led to it did."""
    while error is not None:
        if isinstance(error, DaskGBMError) and error.worker is not None:
            return str(error.worker)
        error = error.__context__
    return None
