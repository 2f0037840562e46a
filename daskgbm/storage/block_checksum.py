"""A checksum of a file that takes the same short time however large the file is.

Run folders store this checksum in the fingerprints of their input files. Changing the sizes or the hash function would
stop existing runs from resuming.
"""

import hashlib
from collections.abc import Callable

#: A file up to this size is checksummed whole.
WHOLE_FILE_BYTES = 2**20
_BLOCK_BYTES = 2**16
_NUM_BLOCKS = 5


def checksum_blocks(read_at: Callable[[int, int], bytes], size: int) -> bytes:
    """Return the SHA-256 of a small file, or of a few evenly spaced blocks of a large file.

    The blocks include the first and the last, which holds a Parquet file's statistics.

    Args:
        read_at: Reads the file, given a number of bytes and an offset, in the order of ``os.pread``.
        size: The file's size in bytes.
    """
    # CRC-32 would not do: it is the same for all gzip files of one size that store their content uncompressed.
    if size <= WHOLE_FILE_BYTES:
        return hashlib.sha256(read_at(size, 0)).digest()
    offsets = ((size - _BLOCK_BYTES) * block // (_NUM_BLOCKS - 1) for block in range(_NUM_BLOCKS))
    return hashlib.sha256(b"".join(read_at(_BLOCK_BYTES, offset) for offset in offsets)).digest()
