"""Matching a glob on the local disk. Unlike fsspec's glob, this one enters linked folders, as reading a folder does."""

import fnmatch
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path


def match_local(root: str, pattern: str) -> list[str]:
    """Return the files and folders that a relative pattern matches below ``root``, without hidden ones."""
    parts = [part for part in pattern.split("/") if part]
    return list(dict.fromkeys(_match(root, parts, frozenset(Path(os.path.realpath(root)).parents))))


def list_searched(root: str, pattern: str) -> list[str]:
    """Return the folders below ``root`` in which `match_local` looks, whether or not they hold a match."""
    parts = [part for part in pattern.split("/") if part]
    prefixes = ("/".join(parts[:end]) + ("/*" if parts[end - 1] == "**" else "") for end in range(1, len(parts)))
    return [path for prefix in prefixes for path in match_local(root, prefix) if os.path.isdir(path)]


def is_valid(pattern: str) -> bool:
    """Return whether every ``**`` stands alone between slashes, as fsspec requires."""
    return all(part == "**" or "**" not in part for part in pattern.split("/"))


def is_hidden(path: str) -> bool:
    """Markers and scratch such as ``_SUCCESS`` and ``.crc``, though a partition key may start with ``_``."""
    return any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in path.split("/"))


def _match(path: str, parts: Sequence[str], ancestors: frozenset[Path]) -> Iterator[str]:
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
            yield from _match(os.path.join(path, name), parts if is_recursive else parts[1:], ancestors | {target})
