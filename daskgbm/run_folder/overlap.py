"""Refusing an output that would replace one of a command's inputs, or be read as a part of an input next time.

The check has two steps. It first indexes every output file under each folder above that file. It then visits the
paths that a reader of each input would visit, and looks each path up in the index. Local paths are compared by inode,
so that links and other names of the same file match.
"""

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
_URL_CHAIN_PREFIX = re.compile(r"^.*::(?=[\w+.-]+://|/)")
#: The parts of a URL that tell two servers of the same protocol apart.
_SERVER_KEYS = {"host", "port", "account_name"}


def refuse_overlap(folder: Location, names: Iterable[str], inputs: Mapping[str, Iterable[Location]]) -> None:
    """Raise `InputError` if a file that a command writes or removes is an input, or would become part of one.

    Nothing is written, and no request goes to a remote store. Local symbolic links and hard links are followed.

    Args:
        folder: The folder that the command writes to. It need not exist.
        names: The files that the command writes or removes, relative to ``folder``. For a numbered series, give
            the files that exist and one example.
        inputs: Files, folders or globs, by what a message should call them, such as ``"the data"``. A folder or a
            glob covers what a `Dataset` would read there, which leaves out names that start with ``.`` or ``_``.
    """
    destination = _parse_location(folder)
    if destination is None:
        return
    outputs = _index_outputs(destination, names)

    for role, locations in inputs.items():
        for location in locations:
            source = _parse_location(location)
            if source is None or not source.shares_store_with(destination):
                continue
            if (name := _find_overlap(source, outputs)) is not None:
                output_url = posixpath.join(redact(absolute_location(folder)), name)
                raise InputError(
                    f"Cannot write {output_url}: it would replace or become part of {role}, "
                    f"{redact(os.fspath(location))}. Choose an output path outside the inputs."
                )


@dataclass(frozen=True)
class _Path:
    """A path in a file system, which has the same form whichever URL named it."""

    filesystem_class: type
    path: str
    #: What the URL says about the server, such as its host or its Azure account.
    server: Mapping[str, Any]

    @property
    def is_local(self) -> bool:
        return issubclass(self.filesystem_class, LocalFileSystem)

    def shares_store_with(self, other: "_Path") -> bool:
        """Return whether both paths may be in one store. A URL that leaves out its server matches any server."""
        if self.filesystem_class is not other.filesystem_class:
            return False
        keys_in_both = self.server.keys() & other.server.keys() & _SERVER_KEYS
        return all(self.server[key] == other.server[key] for key in keys_in_both)

    def identify(self) -> Hashable:
        """Return a value that is equal for all names of one file or folder, even if it does not exist yet."""
        if not self.is_local:
            return self.path
        with suppress(OSError):
            status = os.stat(self.path)
            if status.st_ino:  # Some network file systems report 0 for every file.
                return status.st_dev, status.st_ino
        return os.path.realpath(self.path)


@dataclass(frozen=True)
class _Output:
    """An output file, as seen from one of the folders above it or from the file itself."""

    #: The name by which the caller knows the file.
    name: str
    #: The path from that folder down to the file. The path is empty if it starts at the file itself.
    relative_path: PurePosixPath


#: The outputs that lie at or below a file or a folder, by the identity of that file or folder.
_OutputIndex = dict[Hashable, list[_Output]]


def _parse_location(location: Location) -> _Path | None:
    """Return the location's path, or ``None`` if this machine has no library for its store and cannot write there."""
    url = absolute_location(location)
    if is_url(url):
        url = _URL_CHAIN_PREFIX.sub("", url)

    # The last link of a chain may be a local path.
    protocol = url.partition("://")[0] if is_url(url) else "file"
    try:
        filesystem_class = fsspec.get_filesystem_class(protocol)
    except (ImportError, ValueError):
        return None

    path = filesystem_class._strip_protocol(url).rstrip("/") or "/"
    return _Path(filesystem_class, path, filesystem_class._get_kwargs_from_urls(url))


def _index_outputs(destination: _Path, names: Iterable[str]) -> _OutputIndex:
    index: _OutputIndex = {}
    for name in names:
        for alias in map(PurePosixPath, _list_aliases(destination, name)):
            for ancestor in (alias, *alias.parents):
                identity = replace(destination, path=str(ancestor)).identify()
                index.setdefault(identity, []).append(_Output(name, alias.relative_to(ancestor)))
    return index


def _list_aliases(destination: _Path, name: str) -> set[str]:
    """Return the paths through which a reader could reach an output file."""
    path = posixpath.join(destination.path, name)
    aliases = {path}
    if path.endswith(QUERY_SUFFIXES):  # A query file is read along with the LIBSVM file that it is named after.
        aliases.add(posixpath.splitext(path)[0])
    if destination.is_local:
        # If the output is a link, both the folder that holds the link and the link's target count.
        parent, base_name = posixpath.split(path)
        aliases.add(posixpath.join(os.path.realpath(parent), base_name))
        aliases.add(os.path.realpath(path))
    return aliases


def _find_overlap(source: _Path, outputs: _OutputIndex) -> str | None:
    """Return the name of an output that reading ``source`` would reach, or ``None`` if there is no such output."""
    for root, pattern in _list_interpretations(source):
        matcher = re.compile(glob_translate(pattern or "**"))
        # A remote store has no links, so its root alone decides.
        visited_paths = _walk_local_input(root, pattern) if source.is_local else [""]
        for visited in visited_paths:
            identity = replace(source, path=str(PurePosixPath(root, visited))).identify()
            for output in outputs.get(identity, ()):
                if _would_be_read(PurePosixPath(visited, output.relative_path), pattern, matcher):
                    return output.name
    return None


def _would_be_read(relative_path: PurePosixPath, pattern: str, matcher: re.Pattern[str]) -> bool:
    """Return whether a reader takes the file at this path, which is relative to the root of an input."""
    if not relative_path.parts:
        # The file is the root itself. A glob reads only what lies below its root.
        return not pattern
    if is_hidden(str(relative_path)):
        return False
    # A glob that matches a folder takes all that the folder holds.
    return any(matcher.match(str(path)) for path in (relative_path, *relative_path.parents) if path.parts)


def _list_interpretations(source: _Path) -> Iterator[tuple[str, str]]:
    """Yield the ways to read an input, each as a root and a glob below that root.

    The first way is the literal path, with an empty glob. A path with wildcards may also be meant as a glob.
    """
    yield source.path, ""

    root = source.path
    while glob.has_magic(root) and not (source.is_local and os.path.exists(root)):
        root = posixpath.dirname(root)
    pattern = source.path[len(root) :].lstrip("/")
    if pattern and is_valid(pattern):  # The reader reports an invalid glob.
        yield root, pattern


def _walk_local_input(root: str, pattern: str) -> Iterator[str]:
    """Yield every path that a listing of the input visits, relative to ``root``. Any of the paths may be a link."""
    yield ""
    yield from (posixpath.relpath(folder, root) for folder in list_searched(root, pattern))

    pending = [posixpath.relpath(match, root) for match in match_local(root, pattern)]
    entered_folders: set[str] = set()  # Links may form a loop.
    while pending:
        relative_path = pending.pop()
        yield relative_path

        path = posixpath.join(root, relative_path)
        if os.path.isdir(path) and (target := os.path.realpath(path)) not in entered_folders:
            entered_folders.add(target)
            with suppress(OSError):  # The reader reports a folder that it cannot list.
                pending += [posixpath.join(relative_path, name) for name in os.listdir(path) if not is_hidden(name)]
