"""``daskgbm node``: what each machine of a cluster runs."""

import asyncio
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distributed import Scheduler
from distributed.comm import connect, get_address_host
from distributed.core import Status, send_recv
from distributed.utils import get_ip

import daskgbm
from daskgbm.cluster.scratch import scratch_with_janitor
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.events import notice
from daskgbm.launching.control_channel import ControlChannel
from daskgbm.launching.endpoint import Endpoint
from daskgbm.launching.head import (
    HANDLER,
    REPORT_SECONDS,
    NodeRegistry,
    dashboard_port,
    is_loopback,
    node_name,
    run_scheduler,
)
from daskgbm.launching.processes import Process
from daskgbm.launching.tls import check_key, make_security, store_key
from daskgbm.launching.topology import NodeTopology, find_topology
from daskgbm.launching.workers import NodeOptions, Workers, try_gpus
from daskgbm.text import format_list

#: A node that cannot reach its head for this long ends.
HEAD_LOST_SECONDS = 30
_CALL_SECONDS = 5


def run_node(
    place: NodeTopology, options: NodeOptions, key: Path | None, timeout: float, command: Sequence[str]
) -> int:
    """Returns the exit status, which on every node is that of the head's command."""
    if key is not None:
        check_key(key)
    elif not is_loopback(place.head):
        notice(
            "Warning: this cluster has no TLS, so anyone who can reach its ports can run code on it. "
            "Give every node the same key with --tls-key."
        )
    with scratch_with_janitor(options.scratch_parent()) as folder:
        node = Node(place, options, Workers.here(options), folder, key, timeout)
        if place.rank:
            return node.follow()

        def serve(endpoint: Endpoint, scheduler: Scheduler) -> int:
            if command:
                return endpoint.run(command)
            print(endpoint.instructions(), flush=True)
            return _stay_up(scheduler)

        return node.lead(serve)


def run_launched_node(rank: int | None) -> int:
    """The launcher gives the orders, runs the command and keeps the deadline."""
    channel = ControlChannel()
    node_config = channel.receive()
    if node_config["version"] != daskgbm.__version__:
        raise InputError(f"This host has daskgbm {daskgbm.__version__}, and the launcher {node_config['version']}.")
    options, environ = (
        NodeOptions(**node_config["options"]),
        {k: v for k, v in os.environ.items() if k.startswith("SLURM")},
    )
    place = replace(
        find_topology(rank, node_config["nodes"], "127.0.0.1:0", environ), head=node_config["head"] or _own_address()
    )
    channel.send(started=place.rank)
    with scratch_with_janitor(options.scratch_parent()) as folder:
        key = node_config["key"] and store_key(node_config["key"], folder)
        node = Node(place, options, Workers.here(options), folder, key, float("inf"))
        if place.rank:
            return replace(node, place=replace(place, **channel.receive())).follow()

        def serve(endpoint: Endpoint, scheduler: Scheduler) -> int:
            channel.send(ready=True, dashboard_port=dashboard_port(scheduler))
            return _stay_up(scheduler)

        return node.lead(serve, channel.send)


@dataclass(frozen=True)
class Node:
    place: NodeTopology
    options: NodeOptions
    workers: Workers
    folder: Path
    key: Path | None
    timeout: float

    def lead(self, serve: Callable[[Endpoint, Scheduler], int], tell: Callable[..., None] = lambda **news: None) -> int:
        """Run the scheduler and this node's workers, and ``serve`` once all have joined. All end with its status."""
        roll, status = NodeRegistry(self.place.nodes), 1
        roll.enter(0, self.workers.count, self.workers.on_gpus)
        with run_scheduler(self.place, roll, self.folder, self.key) as scheduler, ExitStack() as stack:
            tell(head=self.place.head, port=scheduler.port)
            try:
                address = self._assemble(roll, scheduler, stack, tell)
                try_gpus(address, self.key, self.options.device, set(map(node_name, roll.on_gpus)))
                roll.state = "ready"
                dashboard = f"http://127.0.0.1:{dashboard_port(scheduler)}/status on {socket.gethostname()}"
                status = serve(Endpoint(address, self.key, dashboard), scheduler)
            finally:
                asyncio.run(roll.dismiss(status))
        return status

    def _assemble(self, roll: NodeRegistry, scheduler: Scheduler, stack: ExitStack, tell: Callable[..., None]) -> str:
        """Start the head's own workers and wait for everyone's. Returns the scheduler's address."""
        own, told, deadline = None, None, time.monotonic() + self.timeout
        while absent := roll.absent(scheduler):
            host = roll.host if self.place.nodes > 1 else scheduler.ip
            if own is None and host is not None:
                me = replace(self, place=replace(self.place, head=host, port=scheduler.port))
                own = stack.enter_context(me._start_workers(host))
            if own is not None and own.poll() is not None:
                raise DaskGBMError(f"The head's workers ended at once, with status {own.returncode}.")
            if time.monotonic() > deadline:
                late = [rank for rank in absent if rank or own]
                raise DaskGBMError(f"The nodes of rank {format_list(late)} did not join within {self.timeout:g} s.")
            if absent != told:
                tell(absent=(told := absent))
            time.sleep(0.1)
        return me._scheduler

    def follow(self) -> int:
        """Run this node's workers for as long as the head wants them. The head may start later than this node."""
        deadline, workers, before = time.monotonic() + self.timeout, None, None
        with ExitStack() as stack:
            while True:
                try:
                    state, host = asyncio.run(asyncio.wait_for(self._report(), _CALL_SECONDS))
                except OSError as error:
                    if time.monotonic() > deadline:
                        raise DaskGBMError(
                            f"Cannot reach the head at {self._scheduler} ({error.__cause__ or error!r}). "
                            "It has to be running, with the same --tls-key as this node."
                        ) from error
                else:
                    if isinstance(state, int):
                        if state:
                            notice(f"The head ends with status {state}. Its output says why.")
                        return state
                    if state not in ("starting", "ready"):
                        raise InputError(f"The head at {self.place.head_address} refuses this node: {state}.")
                    if workers is None or (before, state) == ("ready", "starting"):  # The first head, or a new one.
                        stack.close()
                        workers = stack.enter_context(self._start_workers(host))
                    elif workers.poll() is not None:
                        raise DaskGBMError(f"This node's workers ended with status {workers.returncode}.")
                    deadline, before = time.monotonic() + HEAD_LOST_SECONDS, state
                time.sleep(REPORT_SECONDS)

    @property
    def _scheduler(self) -> str:
        return f"{'tcp' if self.key is None else 'tls'}://{self.place.head_address}"

    @contextmanager
    def _start_workers(self, host: str) -> Iterator[Process]:
        name = node_name(self.place.rank)
        notice(f"{name} of {self.place.nodes} at {host}: {self.workers}, scratch in {self.folder.parent}.")
        with self.workers.running(self._scheduler, name, host, self.folder, self.key) as process:
            yield process

    async def _report(self) -> tuple[str | int, str]:
        """The cluster's state, and this machine's address on the route to the head."""
        arguments = make_security(self.key).get_connection_args("worker")
        comm = await connect(self._scheduler, timeout=_CALL_SECONDS - 1, **arguments)
        try:
            facts: dict[str, Any] = {
                "nodes": self.place.nodes,
                "workers": self.workers.count,
                "on_gpus": self.workers.on_gpus,
            }
            return await send_recv(comm, op=HANDLER, rank=self.place.rank, **facts), get_address_host(
                comm.local_address
            )
        finally:
            comm.abort()


def _stay_up(scheduler: Scheduler) -> int:
    while scheduler.status is Status.running:
        time.sleep(0.2)
    return 0


def _own_address() -> str:
    """How the other nodes can reach a launched head. The launcher's name for it may be an alias in an ssh config."""
    reached_at = [*os.environ.get("SSH_CONNECTION", "").split()[2:3], "localhost"][0]
    if launcher := os.environ.get("SLURM_LAUNCH_NODE_IPADDR"):  # Slurm's node names need not be host names.
        reached_at = get_ip(launcher)
    return socket.gethostname() if is_loopback(reached_at) else reached_at
