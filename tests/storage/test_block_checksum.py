"""The checksum that run folders store for their input files must never change."""

import pytest

from daskgbm.data.core.files import File
from daskgbm.ingest.file_fingerprints import fingerprint_file
from daskgbm.storage.block_checksum import checksum_blocks

#: The stored digest of `make_content`, by size. The sizes lie on both sides of the limit for hashing a whole file.
STORED_DIGESTS = {
    0: "e3b0c44298fc1c149afbf4c8996fb924",
    1_000: "4e4c294b331f7a2099a379bec34b9f9f",
    1_048_576: "631b84027d6b9e52b539c4e8373622d2",
    1_048_577: "c2950719d6eb0bd8403a9805a9b4d309",
    3_000_001: "f26faea9fa460158c1a6f1f899ce5936",
}


def make_content(size):
    """Return bytes whose period is a prime, so that a block at another offset has other content."""
    period = bytes(range(251))
    return (period * (size // len(period) + 1))[:size]


@pytest.mark.parametrize(("size", "digest"), STORED_DIGESTS.items())
def test_the_checksum_equals_the_stored_fingerprint(tmp_path, size, digest):
    content = make_content(size)
    checksum = checksum_blocks(lambda length, offset: content[offset : offset + length], size)
    assert checksum.hex().startswith(digest)

    path = tmp_path / "table"
    path.write_bytes(content)
    assert fingerprint_file(File(str(path), size, path.name, local=True)).digest == digest
