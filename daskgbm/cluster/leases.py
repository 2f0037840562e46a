"""The owner's side of the workers' keeps."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from distributed import Client


class Lease:
    """Renews the keeps of one name, on the client's event loop, until it ends."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name = client, name
        #: The workers that may have such a keep.
        self.addresses: frozenset[str] = frozenset()
        self._renewing = self._spawn(self._renew())

    def end(self, seconds: float = 0) -> None:
        """Free the keeps. Those that do not hear of it expire."""
        with suppress(RuntimeError, TimeoutError):  # The client has closed, or a worker is frozen.
            self._renewing.cancel()
            if self._client.status == "running":
                self._spawn(self._tell(free=True)).result(seconds)

    async def _renew(self) -> None:
        while self._client.status != "closed":
            await asyncio.gather(asyncio.sleep(LEASE_SECONDS / 12), self._tell(free=False))

    async def _tell(self, *, free: bool) -> None:
        scheduler: Any = self._client.scheduler
        message = {"op": HANDLER, "name": self._name, "free": free}
        with suppress(OSError, RuntimeError, AttributeError):
            if present := [address for address in await scheduler.ncores() if address in self.addresses]:
                asked = scheduler.broadcast(msg=message, workers=present, on_error="ignore")
                await asyncio.wait_for(asked, LEASE_SECONDS / 3)

    def _spawn(self, coroutine: Any) -> Future[None]:
        loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)


#: A keep that hears nothing from its owner for this long frees itself.
LEASE_SECONDS = 60.0


HANDLER = "daskgbm-keep"
