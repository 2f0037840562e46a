"""A folder of results, local or behind any fsspec URL, whose files appear whole or not at all."""

import os
import posixpath
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar

from fsspec.implementations.local import LocalFileSystem

from daskgbm.errors import DaskGBMError, InputError
from daskgbm.storage import remote
from daskgbm.storage.locations import Location, absolute_location, resolve_location

T = TypeVar("T")
PARTIAL = ".partial"
#: These have no folders. Asked to make one, they would make its bucket.
_OBJECT_STORES = ("s3", "s3a", "az", "abfs", "abfss", "gs", "gcs")


class Store:
    def __init__(self, location: Location, storage_options: Mapping[str, Any] | None = None) -> None:
        self.url, self._options = remote.redact(absolute_location(location)), storage_options or {}
        try:
            self.system, self.root = resolve_location(absolute_location(location), self._options)
        except (ValueError, TypeError, ImportError) as error:
            raise remote.explain_error(error, f"Cannot use {self.url}", self._options) from None
        self.local = isinstance(self.system, LocalFileSystem)

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name)

    def names(self, folder: str = "") -> list[str]:
        self.system.invalidate_cache()
        with self._failing_to("list"), suppress(FileNotFoundError, NotADirectoryError):
            paths = self.tried(lambda: self.system.ls(self.path(folder), detail=False))
            return sorted(posixpath.basename(path) for path in paths)
        return []

    def require_writable(self) -> None:
        """Refuse now, and without creating anything, what would fail after the work is done."""
        existing = self.root
        while self.local and not os.path.exists(existing):
            existing = os.path.dirname(existing)
        if self.is_file(existing):
            raise InputError(f"Cannot write to {self.url}: {existing} is a file.")
        if self.local and not os.access(existing, os.W_OK):
            raise InputError(f"Cannot write to {self.url}: no permission to write in {existing}.")

    def is_file(self, path: str) -> bool:
        with self._failing_to("read from"), suppress(FileNotFoundError, NotADirectoryError):
            kind = self.tried(lambda: self.system.info(path))["type"]
            return os.path.isfile(path) if self.local else bool(kind == "file")
        return False

    def read(self, name: str | None) -> bytes | None:
        """``None`` if there is no such file. With no name, the store itself is the file."""
        self.system.invalidate_cache()
        with self._failing_to("read from"), suppress(FileNotFoundError):
            return bytes(self.tried(lambda: self.system.cat_file(self.root if name is None else self.path(name))))
        return None

    def make_folder(self, path: str) -> None:
        if self.url.partition("://")[0] not in _OBJECT_STORES:
            self.system.makedirs(path, exist_ok=True)

    def tried(self, call: Callable[[], T]) -> T:
        """The call's result. A remote store gets a few tries."""
        return call() if self.local else remote.with_retries(call)

    def write(self, name: str, content: bytes | bytearray) -> None:
        path = self.path(name)
        with self.writing():
            self.make_folder(posixpath.dirname(path))
            if not self.local:  # An object store shows an object only once it is complete.
                self.tried(lambda: self.system.pipe_file(path, bytes(content)))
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
            self.make_folder(self.root)
            try:
                if self.local:  # fsspec looks first and writes then, which lets two writers in.
                    with open(self.path(name), "xb") as stream:
                        stream.write(content)
                else:
                    self.tried(lambda: self.system.pipe_file(self.path(name), content, mode="create"))
            except FileExistsError:
                return not self.local and self.read(name) == content  # An earlier try may have got through.
        return True

    def remove(self, name: str) -> None:
        with self.writing(), suppress(FileNotFoundError):
            self.tried(lambda: self.system.rm_file(self.path(name)))

    def writing(self) -> AbstractContextManager[None]:
        return self._failing_to("write to")

    @contextmanager
    def _failing_to(self, act: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The errors of the cloud SDKs are no OSErrors.
            if isinstance(error, DaskGBMError):
                raise
            if self.local:
                raise DaskGBMError(f"Cannot {act} {self.url}: {error}") from error
            raise remote.explain_error(error, f"Cannot {act} {self.url}", self._options) from None
