"""The messages between a launcher and its nodes, and a node's end of that channel.

The messages are JSON lines on the node's standard input and output, which ``ssh`` and ``srun`` carry. `NodeGroup` is
the launcher's end. A launch goes as follows:

1. The launcher sends a `NodeConfig` to every node.
2. Each node answers ``{"started": RANK}``.
3. The head sends ``{"head": HOST, "port": PORT}`` once its scheduler listens. The launcher forwards that to all nodes.
4. The head sends ``{"absent": RANKS}`` whenever the list of nodes whose workers have not all joined changes.
5. The head sends ``{"ready": true, "dashboard_port": PORT}``.

All along, the launcher sends empty lines as a heartbeat. A node ends when its input closes or falls silent, so it
cannot outlive the launcher.
"""

import json
import os
import queue
import select
import signal
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import daskgbm
from daskgbm.errors import InputError
from daskgbm.launching.workers import NodeOptions

#: This prefix tells a node's messages from the rest of its output.
MESSAGE_PREFIX = b"@daskgbm "
HEARTBEAT_SECONDS = 2
_MAX_MISSED_HEARTBEATS = 25
_STDIN = 0
_STDOUT = 1
_READ_BYTES = 2**16


@dataclass(frozen=True)
class NodeConfig:
    """The launcher's first message, which tells every node what to run."""

    nodes: int
    options: NodeOptions
    #: The text of the TLS key, if the cluster uses TLS.
    key_pem: str | None = field(repr=False)
    #: The address of the head. If it is ``None``, the head finds an address at which the other nodes can reach it.
    head_host: str | None

    def to_message(self) -> dict[str, Any]:
        return {
            "version": daskgbm.__version__,
            "nodes": self.nodes,
            "options": asdict(self.options),
            "key": self.key_pem,
            "head": self.head_host,
        }

    @classmethod
    def from_message(cls, message: Mapping[str, Any]) -> "NodeConfig":
        """Parse the message, and refuse it if the launcher has another version of daskgbm."""
        if message["version"] != daskgbm.__version__:
            raise InputError(f"This host has daskgbm {daskgbm.__version__}, and the launcher {message['version']}.")
        return cls(
            nodes=message["nodes"],
            options=NodeOptions(**message["options"]),
            key_pem=message["key"],
            head_host=message["head"],
        )


class ControlChannel:
    """A launched node's end of the channel. It lives as long as the node's process.

    A background thread reads the input, and sends SIGTERM to the main thread once the launcher is gone.
    """

    def __init__(self) -> None:
        self._messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._watch_launcher, name="daskgbm-control-channel", daemon=True).start()

    def receive(self) -> dict[str, Any]:
        """Wait for the launcher's next message, and return it."""
        return self._messages.get()

    def send(self, **message: Any) -> None:
        # The first newline ends any partial line that other code has printed.
        with suppress(OSError):
            os.write(_STDOUT, b"\n" + MESSAGE_PREFIX + json.dumps(message).encode() + b"\n")

    def _watch_launcher(self) -> None:
        with suppress(OSError):
            self._read_messages()
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _read_messages(self) -> None:
        """Queue the launcher's messages, until the input closes or the heartbeat stops."""
        partial_line = b""
        missed_heartbeats = 0
        while missed_heartbeats < _MAX_MISSED_HEARTBEATS:
            readable, _, _ = select.select([_STDIN], [], [], HEARTBEAT_SECONDS)
            if not readable:
                missed_heartbeats += 1
                continue

            chunk = os.read(_STDIN, _READ_BYTES)
            if not chunk:
                return
            missed_heartbeats = 0
            *lines, partial_line = (partial_line + chunk).split(b"\n")
            for line in lines:
                if line:
                    self._messages.put(json.loads(line))
