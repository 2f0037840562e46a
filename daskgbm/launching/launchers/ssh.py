"""Starting nodes over SSH."""

import shlex
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from daskgbm.errors import DaskGBMError, InputError
from daskgbm.launching.launchers.base import CommandLauncher, accepts_connections, build_node_command
from daskgbm.launching.node_group import StartCommand

#: Prompts are turned off, because nobody would see them. All other settings come from the user's SSH configuration.
_SSH = ("ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=10")
_POLL_SECONDS = 0.1


class SshLauncher(CommandLauncher):
    """Runs one node on each host, through the system's ``ssh``. The first host is the head."""

    accepted_options = ("hosts", "python")

    def build_commands(self) -> list[StartCommand]:
        nodes = self.request.nodes
        hosts = self.request.hosts
        if len(hosts) != nodes or len(set(hosts)) != nodes:
            raise InputError(f"{nodes} nodes need {nodes} different hosts in `hosts=`, and it has {len(set(hosts))}.")

        commands = []
        for rank, host in enumerate(hosts):
            if not host or host.startswith("-") or not host.isprintable() or " " in host:
                raise InputError(f"{host!r} is not a host name.")
            # ssh hands its arguments to the remote shell as one string, so they have to be quoted.
            remote_command = shlex.join(build_node_command(self.request.python, rank))
            commands.append(StartCommand(f"host {host}", [*_SSH, "--", host, remote_command]))
        return commands

    @contextmanager
    def open_tunnel(self, scheduler_address: str) -> Iterator[str]:
        """Forward a local port to the scheduler, for networks that let only SSH through, as with a jump host."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        local_address = f"127.0.0.1:{port}"

        forwarding = ["-o", "ExitOnForwardFailure=yes", "-L", f"{local_address}:{scheduler_address}"]
        # The remote cat ends when its input closes, so the tunnel cannot outlive this process.
        command = [*_SSH, *forwarding, "--", self.request.hosts[0], "cat"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as tunnel:
            try:
                while not accepts_connections("127.0.0.1", port):
                    if tunnel.poll() is not None:
                        raise DaskGBMError(
                            f"Cannot reach the scheduler at {scheduler_address}, directly or through SSH."
                        )
                    time.sleep(_POLL_SECONDS)
                yield local_address
            finally:
                tunnel.terminate()
