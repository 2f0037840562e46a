"""Finding the files that a path names, and opening them."""

import glob
import lzma
import os
import posixpath
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from daskgbm.data.dataset import Spec
from daskgbm.errors import InputError, some

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = ("_delta_log", ".hoodie")
_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


@dataclass(frozen=True)
class File:
    """One input file."""

    url: str
    size: int
    #: The path below the folder that all of the inputs share.
    relative: str
    local: bool
    storage_options: Mapping[str, Any] = field(repr=False, compare=False)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.url)[1].lower()

    @property
    def compressed(self) -> bool:
        return self.suffix in (*_ARROW_CODECS, ".xz", ".zip")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The stored bytes. Whatever goes wrong while reading them is reported with the file's name."""
        try:
            system, path = fsspec.url_to_fs(self.url, **self.storage_options)
            with pa.OSFile(path) if self.local else system.open(path, "rb") as stream:
                yield stream
        except MemoryError:
            raise
        except (
            OSError,
            EOFError,
            pa.ArrowException,
            lzma.LZMAError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise InputError(f"Cannot read {self.url}: {error}") from error

    def decompressed(self, stream: IO[bytes]) -> Any:
        """A reader of the content of `open`'s stream."""
        if self.suffix in _ARROW_CODECS:
            return pa.input_stream(stream, compression=_ARROW_CODECS[self.suffix])
        if self.suffix == ".xz":
            return lzma.LZMAFile(stream)
        if self.suffix != ".zip":
            return stream
        archive = zipfile.ZipFile(stream)
        members = [name for name in archive.namelist() if not name.endswith("/") and not _hidden(name)]
        if len(members) != 1:
            raise InputError(f"{self.url} must hold exactly one table, but holds: {some(members)}. Unzip it.")
        return archive.open(members[0])


def partition_values(path: str) -> dict[str, str | None]:
    """The ``key=value`` folders of a Hive-style path."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        unquote(key): None if value in (_HIVE_NULL, "") else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def list_files(spec: Spec) -> list[File]:
    """Every file of a dataset: the inputs in the order given, each one's files in natural order."""
    roots, found, targets = [], {}, set()
    for location in spec.paths:
        try:
            system, path = fsspec.url_to_fs(location, **spec.storage_options)
            root, sizes = _expand(system, path)
        except (OSError, ValueError, ImportError) as error:
            raise InputError(f"Cannot list {location}: {error}") from error
        if not sizes:
            raise InputError(f"No files found at {location}.")
        roots.append(root.split("/"))
        local = isinstance(system, LocalFileSystem)
        for name in sorted(sizes, key=_natural):
            url = name if local else system.unstrip_protocol(name)
            if (target := os.path.realpath(name) if local else url) in targets:
                raise InputError(f"{target} is named twice among the inputs, so its rows would count twice.")
            targets.add(target)
            found[url] = (name, sizes[name], local)
    shared = len(posixpath.commonprefix(roots))
    files, taken = [], Counter[str]()
    for url, (name, size, local) in found.items():
        relative = "/".join(name.split("/")[shared:])
        taken[relative] += 1  # Two stores can have the same path.
        relative += f"#{taken[relative]}" * (taken[relative] > 1)
        files.append(File(url, size, relative, local, spec.storage_options))
    return files


def _expand(system: fsspec.AbstractFileSystem, path: str) -> tuple[str, dict[str, int]]:
    """The folder that a file, folder or glob starts from, and the size of each file that it names."""
    if system.isfile(path):
        return posixpath.dirname(path), {path: system.size(path)}
    root = path.rstrip("/")
    while glob.has_magic(root) and not system.isdir(root):
        root = posixpath.dirname(root)
    pending = {path: system.info(path)} if system.isdir(path) else system.glob(path, detail=True)
    sizes = {}
    while pending:
        name, info = pending.popitem()
        if posixpath.basename(name) in _TABLE_LOGS:
            raise InputError(
                f"{posixpath.dirname(name)} is a Delta or Hudi table, whose folder also holds deleted rows. "
                "Pass the list of its current files."
            )
        if _hidden(name[len(root) :]):
            continue
        if info["type"] == "directory" or (info.get("islink") and system.isdir(name)):
            pending.update({entry["name"]: entry for entry in system.ls(name, detail=True)})
            pending.pop(name, None)  # Object stores can list a folder's marker inside the folder.
        else:
            sizes[name] = system.size(name) if info.get("islink") else info["size"]
    return root, sizes


def _hidden(path: str) -> bool:
    """Markers and scratch such as ``_SUCCESS`` and ``.crc``, though a partition key may start with ``_``."""
    return any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in path.split("/"))


def _natural(path: str) -> tuple[list[str | int], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))], path
