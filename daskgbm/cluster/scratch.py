"""A run's folder on a worker's local disk, which someone always removes."""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from daskgbm.errors import InputError

_PREFIX = "daskgbm-scratch-"
_PLAIN_PATH = re.compile(r"[\w ./-]+", re.ASCII)


class Scratch:
    """A new folder under ``parent``, locked for as long as this process lives.

    A killed process cannot clean up, so each new one first removes the folders that nobody has locked.
    """

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        reclaim(parent)
        while True:
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            # Until it is locked, a neighbour may take it for abandoned.
            with suppress(FileNotFoundError):
                self._lock = os.open(self.path, os.O_RDONLY)
                fcntl.flock(self._lock, fcntl.LOCK_SH)
                if self.path.exists():
                    return
                os.close(self._lock)

    @property
    def path_for_xgboost(self) -> Path:
        """A path of the folder that XGBoost can open.

        It gets the path as JSON and does not decode escapes, so any unusual path is named by its open descriptor.
        """
        return self.path if _PLAIN_PATH.fullmatch(str(self.path)) else Path(f"/proc/self/fd/{self._lock}")

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


def scratch_root(folder: Path) -> Path:
    """The folder that the user knows: a local cluster keeps its workers' folders inside a `Scratch`."""
    return Path(str(folder).partition(f"/{_PREFIX}")[0] or "/")


@contextmanager
def scratch_with_janitor(parent: Path) -> Iterator[Path]:
    """A folder that goes at once even if this process is killed: a shell outlives it and removes the folder."""
    try:
        scratch = Scratch(parent.absolute())
    except OSError as error:
        raise InputError(f"Cannot use {parent} for scratch files: {error}") from error
    janitor = ["sh", "-c", 'read -r line; rm -rf -- "$0" || { sleep 2; rm -rf -- "$0"; }', str(scratch.path)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(janitor, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True):
        try:
            yield scratch.path
        finally:
            scratch.remove()


def reclaim(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        # In use, already gone, or another user's.
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(lock)
