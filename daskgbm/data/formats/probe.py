"""The clues from which a file's format is detected."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from daskgbm.data.core.files import File
from daskgbm.data.core.spec import TextOptions

HEAD_BYTES = 2**16


@dataclass(frozen=True)
class FileProbe:
    """A file of unknown format. The file is opened only if a format asks for `head`, and then only once."""

    file: File
    text_options: TextOptions

    @property
    def suffixes(self) -> set[str]:
        """The last suffix in lower case. For a compressed file, also the suffix before it."""
        count = 2 if self.file.compressed else 1
        return set(PurePosixPath(self.file.url.lower()).suffixes[-count:])

    @cached_property
    def head(self) -> bytes:
        """The first `HEAD_BYTES` bytes of the decompressed content."""
        with self.file.open(buffered=False) as stream:
            return bytes(self.file.decompressed(stream).read(HEAD_BYTES))
