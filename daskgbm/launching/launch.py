"""The public `launch` function, and the table from which it chooses a launcher."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from distributed import Client

from daskgbm.arguments import require_known_device, require_positive_int
from daskgbm.cluster.machine import parse_size
from daskgbm.errors import InputError
from daskgbm.launching.launchers.base import Launcher
from daskgbm.launching.launchers.cloud import CloudLauncher
from daskgbm.launching.launchers.local import LocalLauncher
from daskgbm.launching.launchers.slurm import SlurmLauncher
from daskgbm.launching.launchers.ssh import SshLauncher
from daskgbm.launching.request import LAUNCHER_OPTIONS, LaunchRequest
from daskgbm.launching.tls import make_security
from daskgbm.launching.workers import NodeOptions
from daskgbm.storage.locations import Location
from daskgbm.text import format_option

#: The launcher for each value of ``on``. The docstring of `daskgbm.launching.launchers` says how to add one.
LAUNCHERS: dict[str, type[Launcher]] = {
    "local": LocalLauncher,
    "ssh": SshLauncher,
    "slurm": SlurmLauncher,
    "azure": CloudLauncher,
    "aws": CloudLauncher,
    "gcp": CloudLauncher,
}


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

    Closing the client, or leaving its ``with`` block, ends the cluster. The cluster also ends if this process dies,
    but cloud machines then shut down only after an idle hour. If the launch fails, nothing that it started is left.

    Args:
        nodes: How many machines. By default, one for each host.
        hosts: Machines to reach with ``ssh``, the head first.
        on: ``"local"``, ``"ssh"``, ``"slurm"``, ``"azure"``, ``"aws"`` or ``"gcp"``. By default SSH if there are
            hosts, and otherwise this machine, whose cores, memory and GPUs the nodes then share.
        device: ``"auto"`` starts a worker for each GPU where there are any, and one CPU worker elsewhere.
        workers: The number of workers on each node.
        memory_limit: The host memory of each worker.
        scratch: A folder on each node's local disk.
        python: The interpreter on the nodes. By default a node uses the path of this interpreter if it has that
            path, and otherwise the ``daskgbm`` on its PATH.
        srun_options: More arguments for ``srun``.
        config: A cloud's settings, or a YAML file of them.
        tls: Encrypt and authenticate Dask's traffic between machines, with a fresh key.
        timeout: The seconds within which all workers must join: 120, or 1200 in a cloud.
    """
    request = LaunchRequest.from_arguments(
        on=on,
        nodes=nodes,
        hosts=hosts,
        per_node=node_options(device, workers, memory_limit, scratch),
        python=python,
        srun_options=srun_options,
        config=config,
        tls=tls,
        timeout=timeout,
    )
    with ExitStack() as stack:
        endpoint = stack.enter_context(make_launcher(request).run_cluster()).endpoint
        client = _OwningClient(endpoint.address, security=make_security(endpoint.key))
        client.teardown = stack.pop_all()
    return client


def make_launcher(request: LaunchRequest) -> Launcher:
    """Return the launcher that the request names. It has validated the request, and has contacted nothing yet."""
    if request.on not in LAUNCHERS:
        raise InputError(f"Cannot launch on {request.on!r}: use {', '.join(LAUNCHERS)}.")
    launcher_class = LAUNCHERS[request.on]
    for keyword in LAUNCHER_OPTIONS:
        if getattr(request, keyword) and keyword not in launcher_class.accepted_options:
            raise InputError(f"`{keyword}=` does not go with {format_option('on', request.on)}.")
    return launcher_class(request)


def node_options(
    device: str, workers: int | None, memory_limit: str | int | None, scratch: Location | None
) -> NodeOptions:
    """Validate the arguments that apply to each node."""
    require_known_device(device)
    return NodeOptions(
        device=device,
        workers=None if workers is None else require_positive_int(workers, "workers"),
        memory_limit=parse_size(memory_limit, "`memory_limit=`"),
        scratch=None if scratch is None else os.fspath(scratch),
    )


class _OwningClient(Client):
    """The client that `launch` returns. Closing the client also ends its cluster."""

    teardown: ExitStack | None = None

    def close(self, *arguments: Any, **options: Any) -> Any:
        teardown = self.teardown or ExitStack()
        self.teardown = None
        with teardown:
            return super().close(*arguments, **options)
