"""`launch`: from nothing to a cluster, and back."""

import os
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from distributed import Client

import daskgbm
from daskgbm.arguments import DEVICES, read_mapping, require_positive_int
from daskgbm.cluster.machine import parse_size
from daskgbm.cluster.scratch import scratch_with_janitor
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.events import notice
from daskgbm.launching import cloud
from daskgbm.launching import commands as starts
from daskgbm.launching.cloud_vms import CloudMachines
from daskgbm.launching.endpoint import Endpoint
from daskgbm.launching.node_group import Head, NodeGroup
from daskgbm.launching.tls import generate_key, make_security, store_key
from daskgbm.launching.topology import NodeTopology
from daskgbm.launching.workers import NodeOptions, try_gpus
from daskgbm.storage.locations import Location

PLATFORMS = ("local", "ssh", "slurm", *cloud.PROVIDERS)
_TIMEOUT_SECONDS, _CLOUD_TIMEOUT_SECONDS = 120, 1200


def launch(
    nodes: int | None = None,
    hosts: str | Iterable[str] | None = None,
    *,
    on: str | None = None,
    device: str = "auto",
    workers: int | None = None,
    memory_limit: str | int | None = None,
    scratch: Location | None = None,
    python: str | None = None,
    srun_options: Iterable[str] = (),
    config: Location | Mapping[str, Any] | None = None,
    tls: bool = True,
    timeout: float | None = None,
) -> Client:
    """Start a cluster, and return its client once every worker has joined.

    Closing the client, or leaving its ``with`` block, ends the cluster. So does the end of this process, though
    cloud machines then wait for an idle hour. If the launch fails, nothing that it started is left.

    Args:
        nodes: How many machines. By default, one for each host.
        hosts: Machines to reach with ``ssh``, the head first.
        on: ``"local"``, ``"ssh"``, ``"slurm"``, ``"azure"``, ``"aws"`` or ``"gcp"``. By default SSH if there are
            hosts, and otherwise this machine, whose cores, memory and GPUs the nodes then share.
        device: ``"auto"`` starts a worker for each GPU where there are any, and one CPU worker elsewhere.
        workers: The workers of each node.
        memory_limit: The host memory of each worker.
        scratch: A folder on each node's local disk.
        python: The interpreter on the nodes. By default this one's path, or else the ``daskgbm`` on their PATH.
        srun_options: More arguments for ``srun``.
        config: A cloud's settings, or a YAML file of them.
        tls: Encrypt and authenticate Dask's traffic between machines, with a fresh key.
        timeout: The seconds within which all workers must join: 120, or 1200 in a cloud.
    """
    options = node_options(device, workers, memory_limit, scratch)
    planned = Launch.of(nodes, hosts, on, options, python, tuple(srun_options), config, tls, timeout)
    with ExitStack() as stack:
        endpoint, _ = stack.enter_context(planned.running())
        client = _Owner(endpoint.address, security=make_security(endpoint.key))
        client.teardown = stack.pop_all()
    return client


class _Owner(Client):
    teardown: ExitStack | None = None

    def close(self, *arguments: Any, **options: Any) -> Any:
        teardown, self.teardown = self.teardown, None
        with teardown or ExitStack():
            return super().close(*arguments, **options)


def node_options(
    device: str, workers: int | None, memory_limit: str | int | None, scratch: Location | None
) -> NodeOptions:
    if device not in DEVICES:
        raise InputError(f"Unknown device {device!r}: use auto, cpu or cuda.")
    count = None if workers is None else require_positive_int(workers, "workers")
    return NodeOptions(
        device, count, parse_size(memory_limit, "--memory-limit"), None if scratch is None else os.fspath(scratch)
    )


@dataclass(frozen=True)
class Launch:
    """What would be started. Making one contacts nothing."""

    on: str
    nodes: int
    hosts: tuple[str, ...]
    options: NodeOptions
    starts: tuple[starts.StartCommand, ...]
    order: cloud.CloudRequest | None
    tls: bool
    timeout: float

    @classmethod
    def of(
        cls,
        nodes: int | None,
        hosts: str | Iterable[str] | None,
        on: str | None,
        options: NodeOptions,
        python: str | None,
        srun_options: tuple[str, ...],
        config: Location | Mapping[str, Any] | None,
        tls: bool,
        timeout: float | None,
    ) -> "Launch":
        names = () if hosts is None else tuple(map(str.strip, hosts.split(",") if isinstance(hosts, str) else hosts))
        on = on or ("local" if hosts is None else "ssh")
        in_cloud = on in cloud.PROVIDERS
        if on not in PLATFORMS:
            raise InputError(f"Cannot launch on {on!r}: use {', '.join(PLATFORMS)}.")
        fitting = {"--hosts": on == "ssh", "--srun-option": on == "slurm", "--config": in_cloud}
        fitting["--python"] = on in ("ssh", "slurm")
        for (flag, fits), value in zip(fitting.items(), (names, srun_options, config, python), strict=True):
            if value and not fits:
                raise InputError(f"{flag} does not go with --on {on}.")
        if nodes is None and not names:
            raise InputError("Say how many nodes to start with --nodes, or which with --hosts.")
        count = require_positive_int(len(names) if nodes is None else nodes, "The number of nodes")
        if on == "ssh" and (len(names) != count or len(set(names)) != count):
            raise InputError(f"{count} nodes need {count} different hosts in --hosts, and it has {len(set(names))}.")
        if timeout is not None and not timeout > 0:
            raise InputError(f"The timeout must be more than 0 seconds, not {timeout!r}.")

        commands, order = [], None
        if on == "local":
            commands, options = starts.local_commands(count, options.device), replace(options, neighbours=count)
        elif on == "ssh":
            commands = starts.ssh_commands(names, python)
        elif on == "slurm":
            commands = starts.slurm_commands(count, python, srun_options, os.environ)
        else:
            settings = config if isinstance(config, Mapping) else {} if config is None else read_mapping(Path(config))
            order = cloud.build_cloud_request(on, count, settings, options)
            if find_spec("dask_cloudprovider"):  # A dry run needs no extra, but can then check the settings' names.
                cloud.cluster_class(order)
        timeout = timeout or (_CLOUD_TIMEOUT_SECONDS if in_cloud else _TIMEOUT_SECONDS)
        return cls(on, count, names, options, tuple(commands), order, tls and on != "local", timeout)

    def __str__(self) -> str:
        lines = [str(self.order)] if self.order else [f"{start.name}: {start}" for start in self.starts]
        given = ", ".join(f"{name}={value}" for name, value in asdict(self.options).items() if value is not None)
        network = "Dask on loopback only" if self.on == "local" else "TLS with a fresh key" if self.tls else "no TLS"
        return "\n".join([*lines, f"Each node: {given}. Network: {network}. Deadline: {self.timeout:g} s."])

    @contextmanager
    def running(self) -> Iterator[tuple[Endpoint, NodeGroup | CloudMachines]]:
        with ExitStack() as stack:
            pem = generate_key() if self.tls else None
            key = pem and store_key(pem, stack.enter_context(scratch_with_janitor(Path(tempfile.gettempdir()))))
            if not self.tls and self.on != "local":
                notice("Warning: this cluster has no TLS, so anyone who can reach its ports can run code on it.")
            if self.order is not None:
                machines = stack.enter_context(CloudMachines(cloud.cluster_class(self.order), self.order, key or None))
                address = machines.start(self.timeout)
                try_gpus(address, key or None, self.options.device, None if self.order.on_gpus else ())
                yield (
                    Endpoint(address, key or None, "http://127.0.0.1:8787/status on the scheduler's machine"),
                    machines,
                )
                return
            node_config = {
                "version": daskgbm.__version__,
                "nodes": self.nodes,
                "options": asdict(self.options),
                "key": pem,
            }
            node_config["head"] = "127.0.0.1" if self.on == "local" else None
            node_group = stack.enter_context(NodeGroup(self.starts))
            head = node_group.start(node_config, self.timeout, queues=self.on == "slurm")
            address = stack.enter_context(self._route_to(head))
            yield Endpoint(f"{'tls' if key else 'tcp'}://{address}", key or None, self._dashboard(head)), node_group

    @contextmanager
    def _route_to(self, head: Head) -> Iterator[str]:
        """The scheduler's own address, or a tunnel to it if only SSH gets through, as with a jump host."""
        direct = NodeTopology(0, self.nodes, head.host, head.port).head_address
        if _answers(head.host, head.port):
            yield direct
            return
        if self.on != "ssh":
            raise DaskGBMError(f"The cluster is up, but this machine cannot reach its scheduler at {direct}.")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        # cat ends with its input, and so the tunnel with this process.
        forward = ["-o", "ExitOnForwardFailure=yes", "-L", f"127.0.0.1:{port}:{direct}", "--", self.hosts[0], "cat"]
        with subprocess.Popen([*starts.SSH, *forward], stdin=subprocess.PIPE, start_new_session=True) as tunnel:
            try:
                while not _answers("127.0.0.1", port):
                    if tunnel.poll() is not None:
                        raise DaskGBMError(f"Cannot reach the scheduler at {direct}, directly or through SSH.")
                    time.sleep(0.1)
                yield f"127.0.0.1:{port}"
            finally:
                tunnel.terminate()

    def _dashboard(self, head: Head) -> str:
        port = head.dashboard_port
        url, host = f"http://127.0.0.1:{port}/status", self.hosts[0] if self.hosts else head.host
        return (
            url
            if self.on == "local"
            else f"{url}, after {shlex.join(['ssh', '-NL', f'{port}:127.0.0.1:{port}', host])}"
        )


def _answers(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True
