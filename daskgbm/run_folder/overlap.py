"""Refusing an output that would replace one of a command's inputs, or be read as a part of one next time."""

import glob
import os
import posixpath
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from daskgbm.data.core.files import QUERY_SUFFIXES
from daskgbm.data.core.globs import is_hidden, is_valid, list_searched, match_local
from daskgbm.errors import InputError
from daskgbm.storage.locations import Location, absolute_location, is_url
from daskgbm.storage.remote import redact

#: In a chain such as simplecache::s3://bucket/key, the last link holds the bytes. Any other "::" is part of a name.
_WRAPPERS = re.compile(r"^.*::(?=[\w+.-]+://|/)")


def refuse_overlap(folder: Location, names: Iterable[str], inputs: Mapping[str, Iterable[Location]]) -> None:
    """Raise `InputError` if a file that a command writes or removes is an input, or would become part of one.

    Nothing is written, and no request goes to a remote store. Local links of both kinds are followed.

    Args:
        folder: The folder that the command writes to. It need not exist.
        names: The files that the command writes or removes, relative to ``folder``. Of a numbered series, give
            those that exist and one example.
        inputs: Files, folders or globs, by what a message should call them, such as ``"the data"``. A folder or a
            glob covers what a `Dataset` would read there, which leaves out names that start with ``.`` or ``_``.
    """
    destination = _locate(folder)
    if destination is None:
        return
    names = list(names)
    enclosing = _index_outputs(destination, names)
    for role, locations in inputs.items():
        for location in locations:
            source = _locate(location)
            if source is None or not source.shares_store_with(destination):
                continue
            if (name := _find_overlap(source, enclosing)) is not None:
                raise InputError(
                    f"Cannot write {posixpath.join(redact(absolute_location(folder)), name)}: it would replace or become part "
                    f"of {role}, {redact(os.fspath(location))}. Choose an output path outside the inputs."
                )


@dataclass(frozen=True)
class _Path:
    """A path in a file system, in the same form whichever URL named it."""

    system: type
    path: str
    #: What the URL says about the server, such as its host or its Azure account.
    server: Mapping[str, Any]

    @property
    def is_local(self) -> bool:
        return issubclass(self.system, LocalFileSystem)

    def shares_store_with(self, other: "_Path") -> bool:
        stated = self.server.keys() & other.server.keys() & {"host", "port", "account_name"}
        return self.system is other.system and all(self.server[key] == other.server[key] for key in stated)

    def identify(self) -> Hashable:
        """Return a value that is equal for all names of one file or folder, even if it does not exist yet."""
        if not self.is_local:
            return self.path
        with suppress(OSError):
            status = os.stat(self.path)
            if status.st_ino:  # Some network file systems report 0 for every file.
                return status.st_dev, status.st_ino
        return os.path.realpath(self.path)


def _locate(location: Location) -> _Path | None:
    """Return ``None`` for a store that this machine has no library for, and so cannot write to either."""
    url = absolute_location(location)
    if is_url(url):
        url = _WRAPPERS.sub("", url)
    try:
        system = fsspec.get_filesystem_class(url.partition("://")[0] if is_url(url) else "file")
    except (ImportError, ValueError):
        return None
    return _Path(system, system._strip_protocol(url).rstrip("/") or "/", system._get_kwargs_from_urls(url))


#: For the identity of each output file and of each folder above one: the path from there down, and the file's name.
_Enclosing = dict[Hashable, list[tuple[PurePosixPath, str]]]


def _index_outputs(destination: _Path, names: Iterable[str]) -> _Enclosing:
    enclosing: _Enclosing = {}
    for name in names:
        path = posixpath.join(destination.path, name)
        spellings = {path}
        if path.endswith(QUERY_SUFFIXES):  # Such a file is read along with the LIBSVM file that it is named after.
            spellings.add(posixpath.splitext(path)[0])
        if destination.is_local:
            # If the output is a link, both the folder that holds the link and the link's target count.
            parent, base = posixpath.split(path)
            spellings |= {posixpath.join(os.path.realpath(parent), base), os.path.realpath(path)}
        for spelling in map(PurePosixPath, spellings):
            for above in (spelling, *spelling.parents):
                identity = replace(destination, path=str(above)).identify()
                enclosing.setdefault(identity, []).append((spelling.relative_to(above), name))
    return enclosing


def _find_overlap(source: _Path, enclosing: _Enclosing) -> str | None:
    """Return the name of an output that reading ``source`` would reach."""
    for root, pattern in _interpret(source):
        matcher = re.compile(glob_translate(pattern or "**"))
        for visited in _walk(root, pattern) if source.is_local else [""]:
            identity = replace(source, path=str(PurePosixPath(root, visited))).identify()
            for below, name in enclosing.get(identity, ()):
                relative = PurePosixPath(visited, below)
                if not relative.parts:
                    if not pattern:
                        return name
                # A glob that matches a folder takes all that the folder holds.
                elif not is_hidden(str(relative)) and any(
                    matcher.match(str(part)) for part in (relative, *relative.parents) if part.parts
                ):
                    return name
    return None


def _interpret(source: _Path) -> Iterator[tuple[str, str]]:
    """Yield the path as it is, and then as a folder and a glob below that folder if it may be one."""
    yield source.path, ""
    root = source.path
    while glob.has_magic(root) and not (source.is_local and os.path.exists(root)):
        root = posixpath.dirname(root)
    pattern = source.path[len(root) :].lstrip("/")
    if pattern and is_valid(pattern):  # The reader reports an invalid glob.
        yield root, pattern


def _walk(root: str, pattern: str) -> Iterator[str]:
    """Yield the relative paths that a listing of a local input passes, any of which may be a link."""
    yield ""
    yield from (posixpath.relpath(folder, root) for folder in list_searched(root, pattern))
    pending = [posixpath.relpath(match, root) for match in match_local(root, pattern)]
    entered: set[str] = set()
    while pending:
        relative = pending.pop()
        yield relative
        path = posixpath.join(root, relative)
        if os.path.isdir(path) and (target := os.path.realpath(path)) not in entered:
            entered.add(target)
            with suppress(OSError):  # The reader reports a folder that it cannot list.
                pending += [posixpath.join(relative, name) for name in os.listdir(path) if not is_hidden(name)]
