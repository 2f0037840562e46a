"""The head's Dask scheduler, and the registry of nodes that the scheduler serves."""

import asyncio
import ipaddress
import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Scheduler, SpecCluster
from distributed.comm import Comm, get_address_host

from daskgbm.cluster.local import defer_interrupts
from daskgbm.errors import DaskGBMError
from daskgbm.launching.tls import choose_protocol, make_security
from daskgbm.launching.topology import NodeTopology, extract_node_name, format_node_name

#: The name of the scheduler's handler that the other nodes report to, and the time between their reports.
REPORT_HANDLER = "daskgbm_node"
REPORT_SECONDS = 0.5
#: The states of a cluster before and after all workers have joined.
STARTING = "starting"
READY = "ready"

_SHUTDOWN_SECONDS = 4 * REPORT_SECONDS
_POLL_SECONDS = 0.05


class NodeRegistry:
    """What the head knows of the nodes. It lives on the head, as long as the scheduler does.

    Every other node reports to the registry again and again, and gets the state of the cluster as the answer.
    """

    def __init__(self, nodes: int) -> None:
        #: The state goes from `STARTING` to `READY`, and ends as the status that the nodes must exit with.
        self.state: str | int = STARTING
        #: The address at which another node has reached the head. On the head, its host name may resolve to loopback.
        self.head_host: str | None = None
        self.gpu_ranks: set[int] = set()
        self._nodes = nodes
        self._workers_by_rank: dict[int, int] = {}
        self._ranks_told_to_exit: set[int] = set()

    def register(self, rank: int, workers: int, on_gpus: bool) -> None:
        """Record how many workers a node starts, and whether they have GPUs."""
        self._workers_by_rank[rank] = workers
        if on_gpus:
            self.gpu_ranks.add(rank)

    def handle_report(self, comm: Comm, rank: int, nodes: int, workers: int, on_gpus: bool) -> str | int:
        """Register the node that reports. Return the cluster's state, or else the reason why the node is refused."""
        if nodes != self._nodes:
            return f"it expects {self._nodes} nodes, and this node {nodes}"
        self.head_host = self.head_host or get_address_host(comm.local_address)
        self.register(rank, workers, on_gpus)
        if isinstance(self.state, int):
            self._ranks_told_to_exit.add(rank)
        return self.state

    def find_absent_ranks(self, scheduler: Scheduler) -> list[int]:
        """Return the ranks whose workers have not all joined. A node that has not reported lacks at least one."""
        workers = list(scheduler.workers.values())  # This is a copy, because the scheduler runs in another thread.
        joined = Counter(extract_node_name(worker.name) for worker in workers)
        return [
            rank for rank in range(self._nodes) if joined[format_node_name(rank)] < self._workers_by_rank.get(rank, 1)
        ]

    async def shut_down_nodes(self, status: int) -> None:
        """Tell the other nodes to exit with a status, and wait briefly until they know. Only the first call counts."""
        if isinstance(self.state, int):
            return
        self.state = status
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        # The head is registered too, but does not report.
        while len(self._ranks_told_to_exit) < len(self._workers_by_rank) - 1 and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)


class _HeadScheduler(Scheduler):
    """A Dask scheduler that also answers the nodes' reports. It runs in a thread of the head's process."""

    def __init__(self, registry: NodeRegistry, **options: Any) -> None:
        super().__init__(**options)
        self._node_registry = registry
        self.handlers[REPORT_HANDLER] = registry.handle_report

    async def close(self, *arguments: Any, **options: Any) -> None:
        # If the head has not set a status yet, then a client is shutting the cluster down, which is no failure.
        await self._node_registry.shut_down_nodes(0)
        await super().close(*arguments, **options)


@contextmanager
def run_scheduler(
    topology: NodeTopology, registry: NodeRegistry, scratch: Path, key: Path | None
) -> Iterator[Scheduler]:
    """Run the scheduler in a background thread, for the length of the block."""
    security = make_security(key)
    options = {
        "registry": registry,
        "host": _choose_listening_host(topology.head_host),
        "port": topology.head_port,
        "protocol": choose_protocol(key),
        "security": security,
        # The dashboard stays on loopback, because it shows task data and logs and has no authentication.
        "dashboard_address": "127.0.0.1:0",
        "dashboard": True,
    }
    spec = {"cls": _HeadScheduler, "options": options}

    with dask.config.set({"temporary-directory": str(scratch)}), ExitStack() as stack:
        try:
            # After an interrupt, the scheduler would go on starting in its own thread, and leave files behind.
            with defer_interrupts():
                cluster = SpecCluster(scheduler=spec, workers={}, security=security, silence_logs=logging.CRITICAL)
                stack.enter_context(cluster)
        except (OSError, RuntimeError) as error:
            cause = error.__cause__ or error
            raise DaskGBMError(f"Cannot start the scheduler at {topology.head_address}: {cause}") from error
        assert cluster.scheduler is not None
        yield cluster.scheduler


def get_dashboard_port(scheduler: Any) -> int:
    return int(scheduler.http_server.port)


def _choose_listening_host(head_host: str) -> str:
    """Return the head's IP address if that is known, and otherwise the address that stands for all interfaces."""
    if head_host == "localhost":
        return "127.0.0.1"
    try:
        return str(ipaddress.ip_address(head_host))
    except ValueError:  # A host name may resolve to another address here than on the other nodes.
        return "0.0.0.0"
