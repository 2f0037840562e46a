"""The launcher's side of the tether: starting the nodes, waiting for them, and letting them go."""

import json
import queue
import subprocess
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any

from daskgbm.errors import DaskGBMError, InputError
from daskgbm.events import notice
from daskgbm.launching import processes
from daskgbm.launching.commands import StartCommand
from daskgbm.launching.control_channel import BEAT_SECONDS, MARK

_KEPT_LINES = 15
_END_SECONDS = 20


@dataclass(eq=False)
class _Running:
    name: str
    process: processes.Process
    output: deque[str] = field(default_factory=lambda: deque(maxlen=_KEPT_LINES))

    def last_words(self) -> str:
        return "".join(f"\n    {line}" for line in list(self.output)) or "\n    (no output)"


@dataclass(frozen=True)
class Head:
    host: str
    port: int
    dashboard_port: int


class NodeGroup:
    """The nodes end when this block does, or this process."""

    def __init__(self, starts: Sequence[StartCommand]) -> None:
        self._starts = starts
        self._running: list[_Running] = []
        self._news: queue.SimpleQueue[tuple[_Running, dict[str, Any] | None]] = queue.SimpleQueue()
        self._ready, self._ending = threading.Event(), threading.Event()
        self._writing = threading.Lock()

    def __enter__(self) -> "NodeGroup":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._ending.set()
        with self._writing:
            for node in self._running:
                with suppress(OSError):
                    node.process.stdin.close()  # type: ignore[union-attr]
        deadline = time.monotonic() + _END_SECONDS
        for node in self._running:
            if not self._ready.is_set():  # It may still be connecting or queueing, and not reading its input.
                node.process.terminate()
            processes.end(node.process, max(0.0, deadline - time.monotonic()))

    @property
    def head_status(self) -> int | None:
        """The head's exit status, once it has ended."""
        return self._running[0].process.poll()

    def start(self, node_config: Mapping[str, Any], timeout: float, *, queues: bool) -> Head:
        """Returns once all workers have joined. If the nodes first wait in a queue, that does not count."""
        for start in self._starts:
            self._spawn(start)
        self._send(node_config)
        threading.Thread(target=self._beat, name="daskgbm-heartbeat", daemon=True).start()
        deadline = None if queues else time.monotonic() + timeout
        known: dict[str, Any] = {"absent": range(node_config["nodes"])}
        started = set()
        while "ready" not in known:
            try:
                node, news = self._news.get(timeout=None if deadline is None else max(0.0, deadline - time.monotonic()))
            except queue.Empty:
                silent = [rank for rank in range(node_config["nodes"]) if rank not in started]
                raise self._too_late(silent or known["absent"], timeout) from None
            if news is None:
                status = node.process.returncode
                message = f"Cannot start {node.name}: it ended with status {status}.{node.last_words()}"
                raise InputError(message) if status == 2 else DaskGBMError(message)
            known |= news
            deadline = deadline or time.monotonic() + timeout
            started.add(news.get("started"))
            if "port" in news:
                self._send(news)
        self._ready.set()
        return Head(known["head"], known["port"], known["dashboard_port"])

    def _spawn(self, start: StartCommand) -> None:
        try:
            # A session of its own keeps Ctrl-C away, so that the cluster is there while a run saves its rounds.
            process = subprocess.Popen(
                start.command,
                env={**processes.unattached_environment(), **start.environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"Cannot run {start.command[0]}: {error.strerror}.") from None
        self._running.append(node := _Running(start.name, process))
        threading.Thread(target=self._listen, args=[node], name="daskgbm-node-output", daemon=True).start()

    def _listen(self, node: _Running) -> None:
        assert node.process.stdout is not None
        with node.process.stdout as lines:
            for line in lines:
                if line.startswith(MARK):
                    self._news.put((node, json.loads(line.removeprefix(MARK))))
                elif text := line.decode(errors="replace").rstrip():
                    node.output.append(text)
                    if text.startswith(("Warning: ", "srun: job")) and not self._ending.is_set():
                        notice(text)
        status = node.process.wait()
        self._news.put((node, None))
        if status and self._ready.is_set() and not self._ending.is_set():
            notice(f"Lost {node.name}, with status {status}:{node.last_words()}")

    def _send(self, message: Mapping[str, Any] | None) -> None:
        line = b"\n" if message is None else json.dumps(message).encode() + b"\n"
        with self._writing:
            for node in self._running:
                with suppress(OSError, ValueError):  # It has ended, which its listener reports.
                    node.process.stdin.write(line)  # type: ignore[union-attr]

    def _beat(self) -> None:
        while not self._ending.wait(BEAT_SECONDS):
            self._send(None)

    def _too_late(self, ranks: Sequence[int], timeout: float) -> DaskGBMError:
        # The head starts its own workers only once another node has reached it.
        ranks = [rank for rank in ranks if rank] or ranks
        late = dict.fromkeys(self._running[min(rank, len(self._running) - 1)] for rank in ranks)
        details = "".join(f"\n  {node.name}:{node.last_words()}" for node in late)
        return DaskGBMError(f"Not all nodes joined within {timeout:g} s (see --timeout). These did not:{details}")
