"""On a worker or on the driver, a temporary folder on the local disk that is removed even if its process is killed."""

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
#: A path that needs no escapes in JSON.
_PLAIN_PATH = re.compile(r"[\w ./-]+", re.ASCII)
#: Waits until its input closes, as it does when the parent process ends in any way, and then removes a folder.
_REMOVE_ON_EXIT = 'read -r line; rm -rf -- "$0" || { sleep 2; rm -rf -- "$0"; }'


class Scratch:
    """A new folder under ``parent``, which is locked until `remove` is called or this process ends.

    A killed process cannot clean up, so each new `Scratch` first removes the folders beside it that nobody has locked.
    """

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(parent)
        while True:
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            # Until the folder is locked, another process may take it for abandoned and remove it.
            with suppress(FileNotFoundError):
                self._descriptor = os.open(self.path, os.O_RDONLY)
                fcntl.flock(self._descriptor, fcntl.LOCK_SH)
                if self.path.exists():
                    return
                os.close(self._descriptor)

    @property
    def path_for_xgboost(self) -> Path:
        """A path of the folder that XGBoost can open.

        XGBoost gets the path as JSON and does not decode escapes, so an unusual path is named by its open descriptor.
        """
        return self.path if _PLAIN_PATH.fullmatch(str(self.path)) else Path(f"/proc/self/fd/{self._descriptor}")

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._descriptor)


def create_scratch(parent: Path, shown_as: Path | None = None) -> Scratch:
    """Return a new `Scratch`, or raise an `InputError` that names ``shown_as`` or else ``parent``."""
    try:
        return Scratch(parent)
    except OSError as error:
        raise InputError(f"Cannot use {shown_as or parent} for scratch files: {error}") from error


def find_scratch_root(folder: Path) -> Path:
    """Return the part of a path above any `Scratch`, which is the folder that the user knows.

    Scratch folders nest, because a local cluster keeps its workers' folders inside one.
    """
    return Path(str(folder).partition(f"/{_PREFIX}")[0] or "/")


@contextmanager
def scratch_with_janitor(parent: Path) -> Iterator[Path]:
    """Yield a scratch folder that goes at once even if this process is killed: a shell outlives it and removes it."""
    scratch = create_scratch(parent.absolute(), shown_as=parent)
    with subprocess.Popen(
        ["sh", "-c", _REMOVE_ON_EXIT, str(scratch.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ):
        try:
            yield scratch.path
        finally:
            scratch.remove()


def remove_abandoned(parent: Path) -> None:
    """Remove the scratch folders under ``parent`` that no process has locked."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # The folder is in use, is already gone, or is another user's.
            descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(descriptor)
