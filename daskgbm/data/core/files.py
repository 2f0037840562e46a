"""Finding the files that a path names, and opening them."""

import glob
import io
import lzma
import os
import posixpath
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from daskgbm.data.core.globs import is_hidden, is_valid, match_local
from daskgbm.data.core.kinds import Kind
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.core.table_formats import LOG_FOLDERS, TableDetector, table_error
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.storage import remote
from daskgbm.storage.local_identity import LocalIdentity
from daskgbm.storage.locations import resolve_location
from daskgbm.text import format_list

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
#: Beside a LIBSVM file, the sizes of its queries.
QUERY_SUFFIXES = (".query", ".group")
_REMOTE_BUFFER_BYTES = 2**16
_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


@dataclass(frozen=True)
class File:
    """One input file."""

    #: As it may be shown.
    url: str
    size: int
    #: The path below the folder that all of the inputs share.
    relative: str
    local: bool
    #: Changes whenever the content does, such as an object store's ETag.
    tag: str | None = None
    #: For a remote file: the URL as the user gave it, the storage options, and the path in that store.
    access: tuple[str, Mapping[str, Any], str] | None = field(default=None, repr=False, compare=False)
    queries: "File | None" = None
    #: The kinds of a condition's Hive keys among all of the dataset's files, including those that it ruled out.
    key_kinds: Mapping[str, Kind] = field(default_factory=dict, compare=False)
    #: For a local file, what it was when it was inspected.
    identity: LocalIdentity | None = field(default=None, repr=False, compare=False)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.url)[1].lower()

    @property
    def compressed(self) -> bool:
        return self.suffix in (*_ARROW_CODECS, ".xz", ".zip")

    @contextmanager
    def open(self, *, buffered: bool = True) -> Iterator[IO[bytes]]:
        """The stored bytes. Whatever goes wrong while reading them is reported with the file's name."""
        try:
            # Arrow would encode the path as UTF-8, which not every file name is.
            stream: Any = (
                remote.RangeReader(*self.access, self.size) if self.access else pa.OSFile(os.fsencode(self.url))
            )
            if buffered and not self.local:
                stream = io.BufferedReader(stream, _REMOTE_BUFFER_BYTES * (16 if self.compressed else 1))
            with stream:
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

    def with_identity(self) -> "File":
        """Record what a local file is now, for `open_unchanged`. A remote file has its `tag` from the listing."""
        if not self.local:
            return self
        with self.open() as stream:
            identity = LocalIdentity.capture(stream.fileno())
        if identity.status.st_size != self.size:
            raise self.changed_error()
        return replace(self, identity=identity)

    @contextmanager
    def open_unchanged(self, *, buffered: bool = True) -> Iterator[IO[bytes]]:
        """As `open`, but raise an error, at the latest on closing, if the file is not the one that was inspected."""
        with self.open(buffered=buffered) as stream, ExitStack() as stack:
            if self.access is not None:
                # One request at the end vouches for every range that was fetched before it.
                is_unchanged = partial(remote.is_unchanged, *self.access, self.size, self.tag)
            else:
                assert self.identity is not None
                descriptor = os.dup(stream.fileno())  # A decompressor may close the stream.
                stack.callback(os.close, descriptor)
                is_unchanged = partial(self.identity.matches, descriptor)
                if not is_unchanged():
                    raise self.changed_error()
            try:
                yield stream
            except Exception:
                # Bytes of two versions look like a damaged file, and that message would mislead.
                if _has_changed(is_unchanged):
                    raise self.changed_error() from None
                raise
            if not is_unchanged():
                raise self.changed_error()

    def changed_error(self) -> InputError:
        return InputError(
            f"{self.url} changed while it was being read: it was replaced or modified after it was first opened. "
            "Wait until nothing writes to it, or work on a copy, and start again."
        )

    def decompressed(self, stream: IO[bytes]) -> Any:
        """A reader of the content of `open`'s stream."""
        if self.suffix in _ARROW_CODECS:
            return pa.input_stream(stream, compression=_ARROW_CODECS[self.suffix])
        if self.suffix == ".xz":
            return lzma.LZMAFile(stream)
        if self.suffix != ".zip":
            return stream
        archive = zipfile.ZipFile(stream)
        members = [name for name in archive.namelist() if not name.endswith("/") and not is_hidden(name)]
        if len(members) != 1:
            raise InputError(f"{self.url} must hold exactly one table, but holds: {format_list(members)}. Unzip it.")
        return archive.open(members[0])


def _has_changed(is_unchanged: Callable[[], bool]) -> bool:
    """A store that cannot be reached is no evidence of a change."""
    try:
        return not is_unchanged()
    except DaskGBMError:
        return False


def partition_values(path: str) -> dict[str, str | None]:
    """The ``key=value`` folders of a Hive-style path."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        unquote(key): None if value in (_HIVE_NULL, "") else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def list_files(spec: DatasetSpec) -> list[File]:
    """Every file of a dataset: the inputs in the order given, each one's files in natural order."""
    roots, found = [], []
    detector = TableDetector()
    for location in spec.paths:
        try:
            listing = partial(_files_at, location, spec, detector)
            root, files = remote.with_retries(listing) if "://" in location else listing()
        except InputError:
            raise
        except Exception as error:  # The errors of the cloud SDKs are no OSErrors.
            raise remote.explain_error(error, f"Cannot list {location}", spec.storage_options) from None
        if not files:
            raise InputError(f"No files found at {remote.redact(location)}.")
        roots.append(root.split("/"))
        found += [(file, glob.has_magic(location) and _is_behind_link(file, root)) for file in files]
    shared = len(posixpath.commonprefix(roots))
    files, taken = [], Counter[str]()
    for file in _drop_aliases(found):
        relative = "/".join(file.relative.split("/")[shared:])
        taken[relative] += 1  # Two stores can have the same path.
        files.append(replace(file, relative=relative + f"#{taken[relative]}" * (taken[relative] > 1)))
    return files


def _drop_aliases(found: Sequence[tuple[File, bool]]) -> list[File]:
    """Return each file once, given whether a glob reached it through a linked folder.

    A glob may pass a link such as ``latest`` as well as the link's target. Any other repetition is refused.
    """
    chosen: dict[str, int] = {}
    for position in sorted(range(len(found)), key=lambda position: found[position][1]):
        file, is_linked = found[position]
        target = os.path.realpath(file.url) if file.local else file.url
        if target in chosen and not is_linked:
            raise InputError(f"{target} is named twice among the inputs, so its rows would count twice.")
        chosen.setdefault(target, position)
    return [found[position][0] for position in sorted(chosen.values())]


def _files_at(location: str, spec: DatasetSpec, detector: TableDetector) -> tuple[str, list[File]]:
    """The folder that a file, folder or glob starts from, and its files."""
    system, path = resolve_location(location, spec.storage_options)
    system.invalidate_cache()  # A worker may have listed this place for an earlier run.
    local = isinstance(system, LocalFileSystem)

    def file(name: str, info: Mapping[str, Any]) -> File:
        size = system.size(name) if info.get("islink") else info["size"]
        if local:
            return File(name, size, name, True)
        tag, access = remote.etag_of(info), (location, spec.storage_options, name)
        return File(remote.redact(system.unstrip_protocol(name)), size, remote.redact(name), False, tag, access)

    root, infos = _expand(system, path)
    if path not in infos:  # Naming the current files one by one is the way to read a Delta, Hudi or Iceberg table.
        detector.refuse_tables(system, root, infos)
    files = {name: file(name, infos[name]) for name in sorted(infos, key=_natural)}
    # In a folder they have been listed. Beside a glob's files, only those of text are worth a request each.
    unlisted = [name for name in files if not name.endswith((".parquet", *QUERY_SUFFIXES))] * (root != path.rstrip("/"))
    for name in (name + suffix for name in unlisted for suffix in QUERY_SUFFIXES if "?" not in name):
        with suppress(OSError):
            files[name] = files.get(name) or file(name, system.info(name))
    for name in [name for name in files if name.endswith(QUERY_SUFFIXES)]:
        if (owner := posixpath.splitext(name)[0]) in files:
            files[owner] = replace(files[owner], queries=files.pop(name))
    return root, list(files.values())


def _expand(system: fsspec.AbstractFileSystem, path: str) -> tuple[str, dict[str, Any]]:
    # Not `isfile`, which takes a wrong key or a broken connection for "no".
    with suppress(FileNotFoundError, NotADirectoryError):
        if (info := system.info(path))["type"] != "directory" and not (info.get("islink") and system.isdir(path)):
            return posixpath.dirname(path), {path: info}
    root = path.rstrip("/")
    while glob.has_magic(root) and not system.isdir(root):
        root = posixpath.dirname(root)
    # The root exists under its literal name, so brackets in it are not part of the pattern.
    pattern = path[len(root) :]
    if system.isdir(path):
        pending = {path: system.info(path)}
    elif not is_valid(pattern):
        raise InputError(
            f"Cannot list {remote.redact(path)}: '**' must stand alone between slashes, as in 'data/**/*.csv'."
        )
    elif isinstance(system, LocalFileSystem):
        pending = {name: system.info(name) for name in match_local(root, pattern)} if pattern else {}
    else:
        pending = system.glob(glob.escape(root) + pattern, detail=True)
    infos = {}
    while pending:
        name, info = pending.popitem()
        if table_format := LOG_FOLDERS.get(posixpath.basename(name.rstrip("/"))):
            raise table_error(posixpath.dirname(name.rstrip("/")), table_format)
        if is_hidden(name[len(root) :]):
            continue
        if info["type"] == "directory" or (info.get("islink") and system.isdir(name)):
            pending.update({entry["name"]: entry for entry in system.ls(name, detail=True)})
            pending.pop(name, None)  # Object stores can list a folder's marker inside the folder.
        else:
            infos[name] = info
    return root, infos


def _is_behind_link(file: File, root: str) -> bool:
    """Return whether any folder between ``root`` and a file is a link."""
    if not file.local:
        return False
    folder = posixpath.dirname(file.url)
    return os.path.relpath(folder, root) != os.path.relpath(os.path.realpath(folder), os.path.realpath(root))


def _natural(path: str) -> tuple[list[str | int], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))], path
