"""Matching a glob on the local disk. Unlike fsspec's glob, this one enters linked folders, as reading a folder does."""

import fnmatch
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path


def match_local(root: str, pattern: str) -> list[str]:
    """Return the files and folders that a relative pattern matches below ``root``, without hidden ones."""
    ancestors = frozenset(Path(os.path.realpath(root)).parents)
    return list(dict.fromkeys(_match(root, _split_pattern(pattern), ancestors)))


def list_searched(root: str, pattern: str) -> list[str]:
    """Return the folders below ``root`` in which `match_local` looks, whether or not they hold a match."""
    parts = _split_pattern(pattern)
    folders = []
    for length in range(1, len(parts)):
        prefix = parts[:length]
        if prefix[-1] == "**":  # At the end of a pattern, ** would match only one level.
            prefix.append("*")
        folders += [path for path in match_local(root, "/".join(prefix)) if os.path.isdir(path)]
    return folders


def is_valid(pattern: str) -> bool:
    """Return whether every ``**`` stands alone between slashes, as fsspec requires."""
    return all(part == "**" or "**" not in part for part in pattern.split("/"))


def is_hidden(path: str) -> bool:
    """Return whether any part of a path is a marker or a temporary file, such as ``_SUCCESS`` or ``.crc``.

    A Hive partition is not hidden, even if its key starts with ``_``.
    """
    return any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in path.split("/"))


def _split_pattern(pattern: str) -> list[str]:
    return [part for part in pattern.split("/") if part]


def _match(path: str, parts: Sequence[str], ancestors: frozenset[Path]) -> Iterator[str]:
    """Yield the matches of a pattern's remaining parts below ``path``. ``ancestors`` are the real folders above it."""
    if not parts:
        yield path
        return
    # A link to an ancestor would lead round in a circle.
    if not os.path.isdir(path) or (target := Path(os.path.realpath(path))) in ancestors:
        return

    is_recursive = parts[0] == "**" and len(parts) > 1
    if is_recursive:
        yield from _match(path, parts[1:], ancestors)

    names = []
    with suppress(OSError):  # As in a shell, a folder that cannot be listed has no matches.
        names = fnmatch.filter(os.listdir(path), parts[0])
    for name in names:
        if not is_hidden(name):
            remaining_parts = parts if is_recursive else parts[1:]
            yield from _match(os.path.join(path, name), remaining_parts, ancestors | {target})
