"""One writer for a run folder, on any file system: a file whose owner keeps rewriting it."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from daskgbm.errors import DaskGBMError, InputError
from daskgbm.events import notice
from daskgbm.storage.store import Store

NAME = "writer.json"
BEAT_SECONDS = 3.0
#: A claim from another machine that stays the same for this many beats is dead. Clocks are not compared.
_SILENT_BEATS = 5


class WriterLockLost(DaskGBMError):
    pass


class WriterLock:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._owner = {
            "id": uuid.uuid4().hex,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "started": _start_of(psutil.Process()),
            "pid_space": _pid_space(),
        }
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="daskgbm-claim", daemon=True)

    def take(self) -> None:
        while not self._store.create(NAME, self._content(0)):
            seen = self._store.read(NAME)
            if seen is not None and not _could_be_a_claim(seen):
                raise InputError(
                    f"{self._store.url}/{NAME} was not written by daskgbm, which needs that name for its lock. "
                    "Move the file, or choose another folder."
                )
            if seen is not None and self._is_alive(seen):
                owner = _parsed(seen)
                raise InputError(
                    f"{self._store.url} is being written by process {owner.get('pid')} on {owner.get('host')}. "
                    "Wait for that run to end, or choose another folder."
                )
            if seen is not None and self._store.read(NAME) == seen:
                self._store.remove(NAME)
        self._heart.start()

    def check(self, untouched: Callable[[], bool]) -> None:
        """Call before each write: a writer that was taken for dead must not write over its successor.

        A claim that has merely been deleted is made again, if the folder is ``untouched`` otherwise.
        """
        if self._is_anothers() and not (untouched() and self._store.create(NAME, self._content(0))):
            raise WriterLockLost(f"Another run has taken over {self._store.url}.")

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with suppress(DaskGBMError):  # It is then a dead writer's claim, which blocks nobody.
            if not self._is_anothers():
                self._store.remove(NAME)

    def _beat(self) -> None:
        beats = 0
        while not self._released.wait(BEAT_SECONDS):
            beats += 1
            with suppress(DaskGBMError):
                if not self._is_anothers():
                    self._store.write(NAME, self._content(beats))

    def _is_anothers(self) -> bool:
        """A successor that has come and gone leaves no claim at all."""
        content = self._store.read(NAME)
        return content is None or _parsed(content).get("id") != self._owner["id"]

    def _is_alive(self, content: bytes) -> bool:
        owner = _parsed(content)
        if self._owner["pid_space"] is not None and owner.get("pid_space") == self._owner["pid_space"]:
            try:
                process = psutil.Process(owner["pid"])
                return bool(_start_of(process) == owner["started"] and process.status() != psutil.STATUS_ZOMBIE)
            except psutil.NoSuchProcess:
                return False
        notice(f"Checking whether another machine is still writing to {self._store.url}.")
        deadline = time.monotonic() + _SILENT_BEATS * BEAT_SECONDS
        while (now := self._store.read(NAME)) == content and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
        return now not in (content, None)

    def _content(self, beats: int) -> bytes:
        return json.dumps({**self._owner, "beats": beats}).encode()


def _could_be_a_claim(content: bytes) -> bool:
    """A claim may be empty or cut short, if its writer died while creating it."""
    parsed = _parsed(content)
    if parsed:
        return {"id", "host", "pid"} <= parsed.keys()
    start = b'{"id": "'
    return start.startswith(content.rstrip(b"\0")[: len(start)])


def _parsed(content: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError):  # Its writer died while creating it, or is doing so now.
        return {}


def _start_of(process: psutil.Process) -> str | None:
    """In ticks since boot, which tell a process from a later one with its id even if the clock is set."""
    with suppress(OSError):
        return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[19]
    return None


def _pid_space() -> str | None:
    """Equal for two processes only if their process ids mean the same. Containers share host names."""
    with suppress(OSError):
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
    return None
