"""The scheduler on the head node, which also takes the roll of the nodes."""

import asyncio
import ipaddress
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask
from distributed import Scheduler, SpecCluster
from distributed.comm import Comm, get_address_host

from daskgbm.cluster.local import defer_interrupts
from daskgbm.errors import DaskGBMError
from daskgbm.launching.tls import make_security
from daskgbm.launching.topology import NodeTopology

HANDLER = "daskgbm_node"
REPORT_SECONDS = 0.5


def node_name(rank: int) -> str:
    return f"node{rank}"


@dataclass
class NodeRegistry:
    """Each node keeps reporting here, and is told the state of the cluster."""

    nodes: int
    #: ``starting``, ``ready``, and at last the status that the nodes are to exit with.
    state: str | int = "starting"
    #: How many workers each rank has started, and the ranks whose workers have GPUs.
    workers: dict[int, int] = field(default_factory=dict)
    on_gpus: set[int] = field(default_factory=set)
    #: The head's address as another node reaches it. Its host name may resolve to loopback at home.
    host: str | None = None
    dismissed: set[int] = field(default_factory=set)

    def report(self, comm: Comm, rank: int, nodes: int, workers: int, on_gpus: bool) -> str | int:
        if nodes != self.nodes:
            return f"it expects {self.nodes} nodes, and this node {nodes}"
        self.host = self.host or get_address_host(comm.local_address)
        self.enter(rank, workers, on_gpus)
        if isinstance(self.state, int):
            self.dismissed.add(rank)
        return self.state

    async def dismiss(self, status: int) -> None:
        """Unless they have been dismissed already, tell the nodes to end, and give them a moment to hear it."""
        if isinstance(self.state, str):
            self.state, deadline = status, time.monotonic() + 4 * REPORT_SECONDS
            while len(self.dismissed) < len(self.workers) - 1 and time.monotonic() < deadline:
                await asyncio.sleep(0.05)

    def enter(self, rank: int, workers: int, on_gpus: bool) -> None:
        self.workers[rank] = workers
        self.on_gpus |= {rank} if on_gpus else set()

    def absent(self, scheduler: Scheduler) -> list[int]:
        """The ranks that do not have all their workers in yet. One that never arrives exits with 0."""
        names = [str(worker.name).partition("-")[0] for worker in list(scheduler.workers.values())]
        return [rank for rank in range(self.nodes) if names.count(node_name(rank)) < self.workers.get(rank, 1)]


class _Head(Scheduler):
    def __init__(self, roll: NodeRegistry, **options: Any) -> None:
        super().__init__(**options)
        self._roll, self.handlers[HANDLER] = roll, roll.report

    async def close(self, *arguments: Any, **options: Any) -> None:
        await self._roll.dismiss(0)  # If nothing has said otherwise, a client has shut the cluster down.
        await super().close(*arguments, **options)


@contextmanager
def run_scheduler(place: NodeTopology, roll: NodeRegistry, folder: Path, key: Path | None) -> Iterator[Scheduler]:
    security = make_security(key)
    options = {
        "roll": roll,
        "host": _listening_host(place.head),
        "port": place.port,
        "protocol": "tcp" if key is None else "tls",
        "security": security,
        # It has no authentication, and shows task data and logs.
        "dashboard_address": "127.0.0.1:0",
        "dashboard": True,
    }
    with dask.config.set({"temporary-directory": str(folder)}), ExitStack() as stack:
        try:
            spec = {"cls": _Head, "options": options}
            with defer_interrupts():  # It would else go on starting in its own thread, and leave files.
                cluster = SpecCluster(scheduler=spec, workers={}, security=security, silence_logs=logging.CRITICAL)
                stack.enter_context(cluster)
        except (OSError, RuntimeError) as error:
            cause = error.__cause__ or error
            raise DaskGBMError(f"Cannot start the scheduler at {place.head_address}: {cause}") from error
        assert cluster.scheduler is not None
        yield cluster.scheduler


def dashboard_port(scheduler: Any) -> int:
    return int(scheduler.http_server.port)


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")


def _listening_host(head: str) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if head == "localhost" else head))
    except ValueError:  # A name may mean another address here than on the other nodes.
        return "0.0.0.0"
