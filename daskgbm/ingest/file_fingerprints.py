"""Fingerprints of input files, by which a resumed run recognises its data wherever that is mounted."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from daskgbm.data.core.files import File
from daskgbm.text import format_list

_WHOLE_BYTES = 2**20
_BLOCK_BYTES, _BLOCKS = 2**16, 5


class FileFingerprint(NamedTuple):
    """A file, without its mount path, which differs from one cloud job to the next."""

    path: str
    size: int
    digest: str
    #: The modification time of a local file that the digest covers only in part. A new download changes it too, so
    #: it never refuses a resume. It only makes a repeated ``--overwrite`` start again.
    modified_ns: int | None = None

    def has_same_content(self, other: "FileFingerprint") -> bool:
        return (self.size, self.digest) == (other.size, other.digest)


def fingerprint_file(file: File) -> FileFingerprint:
    """Hashes a small file whole, and of a large one five blocks: the last holds a Parquet file's statistics."""
    queries = "" if file.queries is None else fingerprint_file(file.queries).digest
    if file.tag is not None:
        return FileFingerprint(file.relative, file.size, file.tag + queries)
    digest, modified_ns = hashlib.sha256(), None
    with file.open() as stream:
        if file.size <= _WHOLE_BYTES:
            digest.update(stream.read())
        else:
            modified_ns = os.fstat(stream.fileno()).st_mtime_ns if file.local else None
            for block in range(_BLOCKS):
                stream.seek((file.size - _BLOCK_BYTES) * block // (_BLOCKS - 1))
                digest.update(stream.read(_BLOCK_BYTES))
    return FileFingerprint(file.relative, file.size, digest.hexdigest()[:32] + queries, modified_ns)


def match_files(fingerprints: Sequence[FileFingerprint], files: Sequence[File]) -> tuple[list[File], list[str]]:
    """The files that have stamps, in their order and under their paths, and the paths of the others.

    A new file in a new folder can move the inputs' common folder up, which lengthens every path alike.
    """
    found, first = {file.relative: file for file in files}, fingerprints[0].path
    prefixes = ["", *(path.removesuffix(first) for path in found if path.endswith(f"/{first}"))]
    prefix = next((prefix for prefix in prefixes if all(prefix + old.path in found for old in fingerprints)), "")
    own = [
        replace(found.pop(prefix + old.path), relative=old.path) for old in fingerprints if prefix + old.path in found
    ]
    return own, list(found)


def changed_files(then: Sequence[FileFingerprint], now: Sequence[FileFingerprint]) -> str | None:
    """What has become of the files of ``then``, if anything. New files are not this function's concern."""
    present = {found.path: found for found in now}
    if missing := [old.path for old in then if old.path not in present]:
        return f"lacks {format_list(missing, 3)}"
    if changed := [old.path for old in then if not present[old.path].has_same_content(old)]:
        return f"has other content in {format_list(changed, 3)}"
    return None
