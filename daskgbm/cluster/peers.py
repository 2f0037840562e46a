"""On the workers, fetching rows that another worker has stored.

The rows travel over Dask's own connections between workers, and never through the driver.
"""

import asyncio
import pickle
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any

#: Takes a request, and returns the rows that it asks for, or ``None`` if they are not there.
RowServer = Callable[[Any], Any]

#: The name of the Dask operation that carries a request for rows.
_OPERATION = "daskgbm_fetch"
_FETCH_SECONDS = 120.0

#: The Dask workers of this process, by address.
_local_workers: dict[str, Any] = {}
#: What those workers serve, by address and name.
_servers: dict[tuple[str, str], RowServer] = {}
#: The fetches that threads of this process are waiting for.
_fetches: set[Future[Any]] = set()


class PeerLost(Exception):
    """The worker that has the rows does not send them. Another attempt will get the rows from their source."""


def install_handler(worker: Any) -> None:
    """Let a Dask worker serve and fetch rows."""

    def serve_pickled(name: str, request: bytes) -> bytes:
        return pickle.dumps(_serve(worker.address, name, pickle.loads(request)))

    async def handle(name: str, request: bytes) -> bytes:
        return await asyncio.to_thread(serve_pickled, name, request)

    worker.handlers[_OPERATION] = handle
    _local_workers[worker.address] = worker


def register(address: str, name: str, server: RowServer) -> None:
    """Have ``server`` answer the requests that the worker at ``address`` gets under ``name``."""
    _servers[address, name] = server


def unregister(address: str, name: str) -> None:
    _servers.pop((address, name), None)


def fetch(address: str, name: str, request: Any, *, timeout: float = _FETCH_SECONDS) -> Any:
    """Return the answer of the worker at ``address``, or ``None`` if that worker serves nothing under ``name``."""
    if address in _local_workers:
        return _serve(address, name, request)
    worker = next(reversed(_local_workers.values()))

    async def ask() -> Any:
        return await getattr(worker.rpc(address), _OPERATION)(name=name, request=pickle.dumps(request))

    future = asyncio.run_coroutine_threadsafe(ask(), worker.loop.asyncio_loop)
    _fetches.add(future)
    try:
        return pickle.loads(future.result(timeout))
    # The ValueError comes from a restarted worker, which lacks the handler.
    except (OSError, ValueError, CancelledError) as error:
        future.cancel()
        reason = f"{address} did not send its rows ({error!r})"
    finally:
        _fetches.discard(future)
    # This is outside the except block, because a failure is classified by the first exception of its chain.
    raise PeerLost(reason)


def cancel_fetches() -> None:
    """Make the fetches under way raise `PeerLost`. Dask would go on trying to reach a dead worker for half a minute."""
    for future in _fetches.copy():
        future.cancel()


def _serve(address: str, name: str, request: Any) -> Any:
    server = _servers.get((address, name))
    return None if server is None else server(request)
