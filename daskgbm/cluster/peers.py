"""Rows that one worker keeps and another needs. They travel over Dask's own connections, never through the driver."""

import asyncio
import pickle
from collections.abc import Callable
from typing import Any

_HANDLER = "daskgbm_lend"
_PATIENCE_SECONDS = 120
#: The workers of this process, and what each lends under which name.
_workers: dict[str, Any] = {}
_spill_owners: dict[tuple[str, str], Callable[[Any], Any]] = {}


class PeerLost(Exception):
    """The worker that has the rows does not give them. Another attempt will get them from their source."""


def install_handler(worker: Any) -> None:
    """Let a Dask worker lend and borrow."""

    async def handle(name: str, request: bytes) -> bytes:
        return await asyncio.to_thread(lambda: pickle.dumps(_answer(worker.address, name, pickle.loads(request))))

    worker.handlers[_HANDLER] = handle
    _workers[worker.address] = worker


def register(address: str, name: str, answer: Callable[[Any], Any]) -> None:
    _spill_owners[address, name] = answer


def unregister(address: str, name: str) -> None:
    _spill_owners.pop((address, name), None)


def fetch(address: str, name: str, request: Any) -> Any:
    """The lender's answer, or ``None`` if that worker lends nothing under this name."""
    if address in _workers:
        return _answer(address, name, request)
    worker = next(reversed(_workers.values()))

    async def ask() -> Any:
        return await getattr(worker.rpc(address), _HANDLER)(name=name, request=pickle.dumps(request))

    question = asyncio.run_coroutine_threadsafe(ask(), worker.loop.asyncio_loop)
    try:
        return pickle.loads(question.result(_PATIENCE_SECONDS))
    except (OSError, ValueError) as error:  # A restarted worker lacks the handler.
        question.cancel()
        reason = f"{address} did not send its rows ({error!r})"
    raise PeerLost(reason)


def _answer(address: str, name: str, request: Any) -> Any:
    answer = _spill_owners.get((address, name))
    return None if answer is None else answer(request)
