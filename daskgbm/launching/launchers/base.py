"""The two base classes of launchers, which do the work that is the same for all of them."""

import shlex
import socket
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import ClassVar

from daskgbm.cluster.scratch import scratch_with_janitor
from daskgbm.errors import DaskGBMError
from daskgbm.events import notice
from daskgbm.launching.control_channel import NodeConfig
from daskgbm.launching.endpoint import Endpoint
from daskgbm.launching.node_group import HeadInfo, NodeGroup, StartCommand
from daskgbm.launching.request import LaunchRequest
from daskgbm.launching.tls import NO_TLS_WARNING, add_protocol, generate_key, store_key
from daskgbm.launching.topology import format_address

#: A shell script that prefers the interpreter ``$0``, which a shared file system provides, to the host's daskgbm.
_FIND_DASKGBM = 'if [ -x "$0" ]; then exec "$0" -m daskgbm "$@"; else exec daskgbm "$@"; fi'
_CONNECT_SECONDS = 5


@dataclass(frozen=True)
class RunningCluster:
    """A cluster that all of its workers have joined."""

    endpoint: Endpoint
    #: Returns ``None`` while the head runs, and afterward the head's exit status.
    poll_head: Callable[[], int | None]


class Launcher(ABC):
    """One way to start a cluster. An instance serves one launch, in the process that launches.

    A constructor validates the request and must contact nothing, because a dry run constructs the launcher too.
    """

    #: Which of `LAUNCHER_OPTIONS` this launcher reads. The others are refused.
    accepted_options: ClassVar[tuple[str, ...]] = ()
    #: The seconds within which all workers must join, unless the user sets a timeout.
    default_timeout: ClassVar[float] = 120
    #: Whether Dask listens on loopback only, and therefore needs no TLS.
    loopback_only: ClassVar[bool] = False

    def __init__(self, request: LaunchRequest) -> None:
        self.request = request
        self.timeout = request.timeout or self.default_timeout

    @abstractmethod
    def describe_nodes(self) -> str:
        """Return what `start_nodes` would run, for a dry run."""

    @abstractmethod
    def start_nodes(self, key: Path | None) -> AbstractContextManager[RunningCluster]:
        """Start the nodes, and wait up to ``self.timeout`` for their workers. ``key`` is the TLS key, if there is one.

        The nodes must end with the block, and also if the start fails.
        """

    def describe(self) -> str:
        """Return the output of a dry run."""
        per_node = asdict(self.request.per_node)
        options = ", ".join(f"{name}={value}" for name, value in per_node.items() if value is not None)
        if self.loopback_only:
            network = "Dask on loopback only"
        elif self.request.tls:
            network = "TLS with a fresh key"
        else:
            network = "no TLS"
        return f"{self.describe_nodes()}\nEach node: {options}. Network: {network}. Deadline: {self.timeout:g} s."

    @contextmanager
    def run_cluster(self) -> Iterator[RunningCluster]:
        """Run the cluster for the length of the block. Its TLS key is deleted afterward."""
        with ExitStack() as stack:
            if self.loopback_only:
                key = None
            elif self.request.tls:
                key_folder = stack.enter_context(scratch_with_janitor(Path(tempfile.gettempdir())))
                key = store_key(generate_key(), key_folder)
            else:
                key = None
                notice(NO_TLS_WARNING)
            yield stack.enter_context(self.start_nodes(key))


class CommandLauncher(Launcher):
    """A launcher that runs commands on this machine, which in turn run ``daskgbm node --launched``.

    A command must connect its standard input and output to the node's, because they carry the control channel.
    """

    #: Whether the nodes may first wait in a queue. The timeout then counts from the start of the first node.
    waits_in_queue: ClassVar[bool] = False

    def __init__(self, request: LaunchRequest) -> None:
        super().__init__(request)
        self.commands = self.build_commands()

    @abstractmethod
    def build_commands(self) -> list[StartCommand]:
        """Return one command for each node, in the order of their ranks, or else a single command for all nodes."""

    def describe_nodes(self) -> str:
        return "\n".join(f"{command.name}: {command}" for command in self.commands)

    @contextmanager
    def start_nodes(self, key: Path | None) -> Iterator[RunningCluster]:
        config = NodeConfig(
            nodes=self.request.nodes,
            options=self.request.per_node,
            key_pem=None if key is None else key.read_text(),
            head_host="127.0.0.1" if self.loopback_only else None,
        )
        with NodeGroup(self.commands) as node_group:
            head = node_group.start(config, self.timeout, waits_in_queue=self.waits_in_queue)
            with self._route_to_scheduler(head) as address:
                endpoint = Endpoint(add_protocol(address, key), key, self._describe_dashboard(head))
                yield RunningCluster(endpoint, node_group.poll_head)

    def open_tunnel(self, scheduler_address: str) -> AbstractContextManager[str]:
        """Provide a local ``HOST:PORT`` for a scheduler that cannot be reached directly. By default there is none."""
        raise DaskGBMError(f"The cluster is up, but this machine cannot reach its scheduler at {scheduler_address}.")

    def _route_to_scheduler(self, head: HeadInfo) -> AbstractContextManager[str]:
        address = format_address(head.host, head.port)
        if accepts_connections(head.host, head.port):
            return nullcontext(address)
        return self.open_tunnel(address)

    def _describe_dashboard(self, head: HeadInfo) -> str:
        """Return the dashboard's URL on the head's loopback, with the command that forwards its port to here."""
        port = head.dashboard_port
        url = f"http://127.0.0.1:{port}/status"
        if self.loopback_only:
            return url
        host = self.request.hosts[0] if self.request.hosts else head.host
        return f"{url}, after {shlex.join(['ssh', '-NL', f'{port}:127.0.0.1:{port}', host])}"


def build_node_command(python: str | None, rank: int | None) -> list[str]:
    """Return the command line of a launched node.

    Without ``python``, the node uses the path of this interpreter if it has that path, or else its own ``daskgbm``.
    Without ``rank``, the node reads its rank from Slurm's variables.
    """
    program = ["sh", "-c", _FIND_DASKGBM, sys.executable] if python is None else [python, "-m", "daskgbm"]
    command = [*program, "node", "--launched"]
    if rank is not None:
        command.append(f"--rank={rank}")
    return command


def accepts_connections(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=_CONNECT_SECONDS).close()
    except OSError:
        return False
    return True
