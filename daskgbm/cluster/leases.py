"""On the workers, caches that outlive an attempt; and on the driver, the lease that keeps them alive.

A cache has one name on all workers. A worker frees its cache when the driver ends the lease, or when the driver has not
renewed the lease for a while, as after a crash. An attempt pins a cache that it uses, which puts the freeing off.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, cast

from distributed import Client, Worker

from daskgbm.cluster.timeouts import Timeouts, load_timeouts
from daskgbm.cluster.worker_context import Closeable, Resource

#: The name of the Dask operation that renews or ends a lease.
_OPERATION = "daskgbm-lease"
#: A worker checks for expiry this many times in the length of a lease.
_CHECKS_PER_LEASE = 10
#: The driver waits for this many renewal periods for the workers to answer.
_RENEWALS_PER_ANSWER = 4

#: The registry of each worker in this process, by the worker's address.
_registries: dict[str, "LeasedRegistry"] = {}


class Lease:
    """Keeps the workers' caches of one name alive. It renews them from the client's event loop, until it is stopped."""

    def __init__(self, client: Client, name: str, timeouts: Timeouts | None = None) -> None:
        self._client = client
        self._name = name
        self._renewal_seconds = (timeouts or load_timeouts()).lease_renewal
        #: The workers that may have a cache of this name.
        self.addresses: frozenset[str] = frozenset()
        self._renewing = self._spawn(self._renew_periodically())

    def stop_renewing(self) -> None:
        """Leave the caches to expire, unless a new lease of the same name takes them over in time."""
        with suppress(RuntimeError):  # The client has closed.
            self._renewing.cancel()

    def end(self, seconds: float = 0) -> None:
        """Free the caches, and wait at most ``seconds`` for that. A cache whose worker does not hear of it expires."""
        self.stop_renewing()
        with suppress(RuntimeError, TimeoutError):  # The client has closed, or a worker is frozen.
            if self._client.status == "running":
                self._spawn(self._tell_workers(free=True)).result(seconds)

    async def _renew_periodically(self) -> None:
        while self._client.status != "closed":
            await asyncio.gather(asyncio.sleep(self._renewal_seconds), self._tell_workers(free=False))

    async def _tell_workers(self, *, free: bool) -> None:
        if not self.addresses:
            return
        scheduler: Any = self._client.scheduler
        message = {"op": _OPERATION, "name": self._name, "free": free}
        with suppress(OSError, RuntimeError, AttributeError):
            present = [address for address in await scheduler.ncores() if address in self.addresses]
            if present:
                broadcast = scheduler.broadcast(msg=message, workers=present, on_error="ignore")
                await asyncio.wait_for(broadcast, _RENEWALS_PER_ANSWER * self._renewal_seconds)

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> Future[None]:
        loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)


@dataclass(frozen=True)
class Pin(Generic[Resource]):
    """An attempt's use of a leased cache on a worker. The attempt's `WorkerContext` holds and closes it."""

    cache: Resource
    close: Callable[[], None]


@dataclass
class _Entry:
    """A cache in a `LeasedRegistry`, and the state of its lease."""

    cache: Closeable
    lease_seconds: float
    renewed_at: float
    is_pinned: bool = False
    #: Whether the lease ended while the cache was pinned.
    free_when_unpinned: bool = False
    freed: threading.Event = field(default_factory=threading.Event)


class LeasedRegistry:
    """One worker's leased caches, by name. It lives as long as the worker's process, and any thread can use it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._entries: dict[str, _Entry] = {}
        # A cache is also closed under this lock, so that it is gone before another of the same name is created.
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._entries)

    def get_or_create(self, name: str, create: Callable[[], Resource], lease_seconds: float) -> Resource:
        """Return the cache of this name, created if there is none, and renew its lease."""
        with self._lock:
            if name not in self._entries:
                entry = self._entries[name] = _Entry(create(), lease_seconds, self._clock())
                threading.Thread(target=self._watch_expiry, args=(entry,), name="daskgbm-lease", daemon=True).start()
            self.renew(name)
            return cast(Resource, self._entries[name].cache)

    def find(self, name: str) -> Closeable | None:
        """Return the cache of this name, if there is one."""
        entry = self._entries.get(name)
        return None if entry is None else entry.cache

    def pin(
        self, name: str, create: Callable[[], Resource], lease_seconds: float, *, keep_if: Callable[[Resource], bool]
    ) -> Pin[Resource]:
        """Get the cache as `get_or_create` does, and keep it from being freed until the pin is closed.

        Closing the pin frees the cache, unless ``keep_if(cache)`` is true at that moment.
        """
        with self._lock:
            cache = self.get_or_create(name, create, lease_seconds)
            self._entries[name].is_pinned = True
        return Pin(cache, lambda: self._unpin(name, keep=keep_if(cache)))

    def renew(self, name: str) -> None:
        """Start the lease anew. This takes no lock, so the worker's event loop can call it."""
        if (entry := self._entries.get(name)) is not None:
            entry.renewed_at = self._clock()

    def free(self, name: str) -> None:
        """Close and forget the cache at once, or, if it is pinned, when the pin is closed."""
        with self._lock:
            entry = self._entries.get(name)
            if entry is None:
                return
            if entry.is_pinned:
                entry.free_when_unpinned = True
                return

            del self._entries[name]
            entry.freed.set()
            entry.cache.close()

    def free_expired(self) -> None:
        """Free each cache that is not pinned and whose lease has run out."""
        with self._lock:
            for name, entry in list(self._entries.items()):
                if not entry.is_pinned and self._clock() - entry.renewed_at > entry.lease_seconds:
                    self.free(name)

    def _unpin(self, name: str, *, keep: bool) -> None:
        with self._lock:
            entry = self._entries[name]
            entry.is_pinned = False
            self.renew(name)
            if entry.free_when_unpinned or not keep:
                self.free(name)

    def _watch_expiry(self, entry: _Entry) -> None:
        while not entry.freed.wait(entry.lease_seconds / _CHECKS_PER_LEASE):
            self.free_expired()


def get_registry(worker: Worker) -> LeasedRegistry:
    """Return a worker's registry, and make sure that the driver's `Lease` can reach it."""
    registry = _registries.setdefault(worker.address, LeasedRegistry())

    async def handle(name: str, free: bool) -> None:
        registry.renew(name)
        if free:
            await asyncio.to_thread(registry.free, name)

    worker.handlers[_OPERATION] = handle
    return registry
