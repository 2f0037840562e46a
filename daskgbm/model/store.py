"""A folder of results, local or behind any fsspec URL, whose files appear whole or not at all."""

import os
import posixpath
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskgbm.data.dataset import Location, anchored
from daskgbm.errors import DaskGBMError, InputError

PARTIAL = ".partial"


class Store:
    def __init__(self, location: Location, storage_options: Mapping[str, Any] | None = None) -> None:
        self.url = anchored(location)
        try:
            self.system, self.root = fsspec.url_to_fs(self.url, **(storage_options or {}))
        except (ValueError, ImportError) as error:
            raise InputError(f"Cannot use {self.url}: {error}") from error
        self.local = isinstance(self.system, LocalFileSystem)

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name)

    def names(self, folder: str = "") -> list[str]:
        self.system.invalidate_cache()
        with self._failing_to("list"), suppress(FileNotFoundError, NotADirectoryError):
            return sorted(posixpath.basename(path) for path in self.system.ls(self.path(folder), detail=False))
        return []

    def require_writable(self) -> None:
        """Refuse now, and without creating anything, what would fail after the work is done."""
        existing = self.root
        while self.local and not os.path.exists(existing):
            existing = os.path.dirname(existing)
        if self.system.isfile(existing):
            raise InputError(f"Cannot write to {self.url}: {existing} is a file.")
        if self.local and not os.access(existing, os.W_OK):
            raise InputError(f"Cannot write to {self.url}: no permission to write in {existing}.")

    def read(self, name: str) -> bytes | None:
        """``None`` if there is no such file."""
        self.system.invalidate_cache()
        with self._failing_to("read from"), suppress(FileNotFoundError):
            return bytes(self.system.cat_file(self.path(name)))
        return None

    def write(self, name: str, content: bytes | bytearray) -> None:
        path = self.path(name)
        with self.writing():
            self.system.makedirs(posixpath.dirname(path), exist_ok=True)
            if not self.local:  # An object store shows an object only once it is complete.
                self.system.pipe_file(path, bytes(content))
                return
            partial = f"{path}.{uuid.uuid4().hex[:8]}{PARTIAL}"
            try:
                with open(partial, "wb") as stream:
                    stream.write(content)
                    stream.flush()
                    os.fsync(stream.fileno())
                os.replace(partial, path)
            finally:
                with suppress(FileNotFoundError):
                    os.remove(partial)

    def create(self, name: str, content: bytes) -> bool:
        """Write a file unless it exists."""
        with self.writing():
            self.system.makedirs(self.root, exist_ok=True)
            try:
                if self.local:  # fsspec looks first and writes then, which lets two writers in.
                    with open(self.path(name), "xb") as stream:
                        stream.write(content)
                else:
                    self.system.pipe_file(self.path(name), content, mode="create")
            except FileExistsError:
                return False
        return True

    def remove(self, name: str) -> None:
        with self.writing(), suppress(FileNotFoundError):
            self.system.rm_file(self.path(name))

    def writing(self) -> AbstractContextManager[None]:
        return self._failing_to("write to")

    @contextmanager
    def _failing_to(self, act: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The errors of the cloud SDKs are no OSErrors.
            raise DaskGBMError(f"Cannot {act} {self.url}: {error}") from error
