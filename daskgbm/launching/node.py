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

from distributed import Client, Scheduler
from distributed.comm import connect, get_address_host
from distributed.core import Status, send_recv
from distributed.utils import get_ip

import daskgbm
from daskgbm.cluster.scratch import scratch_with_janitor
from daskgbm.errors import DaskGBMError, InputError, some
from daskgbm.events import notice
from daskgbm.launching.endpoint import Endpoint
from daskgbm.launching.head import HANDLER, Roll, dashboard_port, is_loopback, node_name, scheduler_on
from daskgbm.launching.keys import check_key, security_of, store_key
from daskgbm.launching.place import Place, find_place
from daskgbm.launching.processes import Process
from daskgbm.launching.tether import Tether
from daskgbm.launching.workers import NodeOptions, Workers

#: A node that cannot reach its head for this long ends.
HEAD_LOST_SECONDS = 30
_REPORT_SECONDS = 0.5
_CALL_SECONDS = 5


def run_node(place: Place, options: NodeOptions, key: Path | None, timeout: float, command: Sequence[str]) -> int:
    """Returns the exit status: on the head, the command's."""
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
        with node.lead() as (endpoint, scheduler):
            if command:
                return endpoint.run(command)
            print(endpoint.instructions(), flush=True)
            return _stay_up(scheduler)


def run_launched_node(rank: int | None) -> int:
    """The launcher gives the orders, runs the command and keeps the deadline."""
    tether = Tether()
    orders = tether.receive()
    if orders["version"] != daskgbm.__version__:
        raise InputError(f"This host has daskgbm {daskgbm.__version__}, and the launcher {orders['version']}.")
    options, environ = NodeOptions(**orders["options"]), {k: v for k, v in os.environ.items() if k.startswith("SLURM")}
    place = replace(find_place(rank, orders["nodes"], "127.0.0.1:0", environ), head=orders["head"] or _own_address())
    tether.send(started=place.rank)
    with scratch_with_janitor(options.scratch_parent()) as folder:
        key = orders["key"] and store_key(orders["key"], folder)
        node = Node(place, options, Workers.here(options), folder, key, float("inf"))
        if place.rank:
            return replace(node, place=replace(place, **tether.receive())).follow()
        with node.lead(tether.send) as (_, scheduler):
            tether.send(ready=True, dashboard_port=dashboard_port(scheduler))
            return _stay_up(scheduler)


@dataclass(frozen=True)
class Node:
    place: Place
    options: NodeOptions
    workers: Workers
    folder: Path
    key: Path | None
    timeout: float

    @contextmanager
    def lead(self, tell: Callable[..., None] = lambda **news: None) -> Iterator[tuple[Endpoint, Scheduler]]:
        """Run the scheduler and this node's workers. The block begins once every node's workers have joined."""
        roll, deadline = Roll(self.place.nodes), time.monotonic() + self.timeout
        roll.enter(0, self.workers.count, self.workers.on_gpus)
        with scheduler_on(self.place, roll, self.folder, self.key) as scheduler, ExitStack() as stack:
            tell(head=self.place.head, port=scheduler.port)
            own, told, ending = None, None, "failed"
            try:
                while absent := roll.absent(scheduler):
                    host = roll.host if self.place.nodes > 1 else scheduler.ip
                    if own is None and host is not None:
                        me = replace(self, place=replace(self.place, head=host, port=scheduler.port))
                        own = stack.enter_context(me._start_workers(host))
                    if own is not None and own.poll() is not None:
                        raise DaskGBMError(f"The head's workers ended at once, with status {own.returncode}.")
                    if time.monotonic() > deadline:
                        late = [rank for rank in absent if rank or own]
                        raise DaskGBMError(f"The nodes of rank {some(late)} did not join within {self.timeout:g} s.")
                    if absent != told:
                        tell(absent=(told := absent))
                    time.sleep(0.1)
                me._try_gpus(roll)
                roll.state = "ready"
                dashboard = f"http://127.0.0.1:{dashboard_port(scheduler)}/status on {socket.gethostname()}"
                ending = "done"
                yield Endpoint(me._scheduler, self.key, dashboard), scheduler
            finally:
                roll.state, deadline = ending, time.monotonic() + 4 * _REPORT_SECONDS
                while len(roll.dismissed) < len(roll.workers) - 1 and time.monotonic() < deadline:
                    time.sleep(0.05)

    def follow(self) -> int:
        """Run this node's workers for as long as the head wants them. The head may start later than this node."""
        deadline, workers, state = time.monotonic() + self.timeout, None, None
        with ExitStack() as stack:
            while state not in ("done", "failed"):
                try:
                    state, host = asyncio.run(asyncio.wait_for(self._report(), _CALL_SECONDS))
                    deadline = time.monotonic() + HEAD_LOST_SECONDS
                    if state not in ("starting", "ready", "done", "failed"):
                        raise InputError(f"The head at {self.place.head_address} refuses this node: {state}.")
                    if workers is None and state in ("starting", "ready"):
                        workers = stack.enter_context(self._start_workers(host))
                except OSError as error:
                    if time.monotonic() > deadline:
                        raise DaskGBMError(
                            f"Cannot reach the head at {self._scheduler} ({error.__cause__ or error!r}). "
                            "It has to be running, with the same --tls-key as this node."
                        ) from error
                if workers is not None and workers.poll() is not None and state != "done":
                    if state == "ready" and workers.returncode == 0:  # As after Client.shutdown.
                        return 0
                    raise DaskGBMError(f"This node's workers ended with status {workers.returncode}.")
                time.sleep(_REPORT_SECONDS * (state != "done"))
        if state == "failed":
            raise DaskGBMError("The head gave the cluster up before it was complete. Its output says why.")
        return 0

    @property
    def _scheduler(self) -> str:
        return f"{'tcp' if self.key is None else 'tls'}://{self.place.head_address}"

    @contextmanager
    def _start_workers(self, host: str) -> Iterator[Process]:
        name = node_name(self.place.rank)
        notice(f"{name} of {self.place.nodes} at {host}: {self.workers}, scratch in {self.folder.parent}.")
        with self.workers.running(self._scheduler, name, host, self.folder, self.key) as process:
            yield process

    async def _report(self) -> tuple[str, str]:
        """The cluster's state, and this machine's address on the route to the head."""
        arguments = security_of(self.key).get_connection_args("worker")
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

    def _try_gpus(self, roll: Roll) -> None:
        """A worker that could not create a CUDA context joins all the same."""
        if not roll.on_gpus:
            return
        from daskgbm.streaming.device import gpu_problem

        with Client(self._scheduler, security=security_of(self.key), set_as_default=False) as client:
            nodes = set(map(node_name, roll.on_gpus))
            everyone = client.scheduler_info(n_workers=-1)["workers"]
            names = {at: info["name"] for at, info in everyone.items() if info["name"].partition("-")[0] in nodes}
            for address, problem in client.run(gpu_problem, workers=list(names)).items():
                message = f"Worker {names[address]} has no usable GPU: {problem}."
                if problem and self.options.device == "cuda":
                    raise DaskGBMError(message)
                if problem:
                    notice(f"Warning: {message}")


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
