"""A launched node's link to its launcher: JSON lines on standard input and output, which ssh and srun carry.

The launcher sends the orders, then the head's address, and all along an empty line as a heartbeat. The node ends
when that input closes or falls silent, so it cannot outlive the launcher.
"""

import json
import os
import queue
import select
import signal
import threading
from contextlib import suppress
from typing import Any

MARK = b"@daskgbm "
BEAT_SECONDS = 2
_SILENT_BEATS = 25


class ControlChannel:
    def __init__(self) -> None:
        self._messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._listen, name="daskgbm-tether", daemon=True).start()

    def receive(self) -> dict[str, Any]:
        return self._messages.get()

    def send(self, **message: Any) -> None:
        with suppress(OSError):
            os.write(1, b"\n" + MARK + json.dumps(message).encode() + b"\n")

    def _listen(self) -> None:
        pending, silent = b"", 0
        with suppress(OSError):
            while silent < _SILENT_BEATS:
                if not select.select([0], [], [], BEAT_SECONDS)[0]:
                    silent += 1
                    continue
                if not (more := os.read(0, 2**16)):
                    break
                *lines, pending = (pending + more).split(b"\n")
                silent = 0
                for line in filter(None, lines):
                    self._messages.put(json.loads(line))
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
