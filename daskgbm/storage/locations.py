"""Telling URLs from local paths, and finding the fsspec filesystem of either."""

import os
import re
from collections.abc import Mapping
from typing import Any

import fsspec

#: A local path or a URL, as a user gives it.
Location = str | os.PathLike[str]

_URL = re.compile(r"[\w+.-]+(::[\w+.-]+)*://")
#: These filesystems cannot wrap another one, so "::" in their URLs is part of a name and not an fsspec chain.
_UNCHAINED_PROTOCOLS = ("file", "local", "memory", "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss")


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def absolute_location(location: Location) -> str:
    """Return a URL as it is, and make a path absolute, because workers have their own working directories."""
    path = os.fspath(location)
    return path if is_url(path) else os.path.abspath(os.path.expanduser(path))


def resolve_location(location: str, storage_options: Mapping[str, Any]) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the filesystem of an absolute path or a URL, and the path in that filesystem.

    Unlike ``fsspec.url_to_fs``, this function accepts a file or folder with ``::`` in its name.
    """
    if is_url(location) and location.partition("://")[0] not in _UNCHAINED_PROTOCOLS:
        system, path = fsspec.url_to_fs(location, **storage_options)
        return system, path
    system, _ = fsspec.url_to_fs(location.partition("::")[0], **storage_options)
    return system, system._strip_protocol(location)
