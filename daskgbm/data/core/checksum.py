"""Hashes of values and rows, to tell queries apart and to recognise a partition that was computed again."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.core.hashing import splitmix64
from daskgbm.data.core.kinds import Kind, kind_of_type
from daskgbm.data.core.sparse import arrow_to_csr

Hashes = NDArray[np.uint64]
_FACTOR = np.uint64(0x100000001B3)


def hash_categories(values: pa.Array) -> Hashes:
    """Equal for equal text, whatever the dictionary. Null is 0."""
    encoded = values if pa.types.is_dictionary(values.type) else values.dictionary_encode()
    levels = pd.util.hash_array(encoded.dictionary.to_numpy(zero_copy_only=False).astype(object), categorize=False)
    places = encoded.indices.cast(pa.int64()).fill_null(len(levels)).to_numpy()
    hashes: Hashes = np.append(levels, np.uint64(0))[places]
    return hashes


def checksum_batch(rows: pa.RecordBatch, first: int | None) -> int:
    """The digests of a table's batches add up to its own. The rows' order counts only if ``first`` numbers them."""
    hashes = np.zeros(len(rows), np.uint64) if first is None else np.arange(first, first + len(rows), dtype=np.uint64)
    for values in rows.columns:
        hashes *= _FACTOR
        with suppress(pa.ArrowException, TypeError):  # Nested columns, which reading refuses.
            hashes += _hashes(values)
    return int(splitmix64(hashes).sum())


def _hashes(values: pa.Array) -> NDArray[np.unsignedinteger]:
    kind = kind_of_type(values.type)
    if kind is Kind.SPARSE:
        starts, indices, numbers = arrow_to_csr(values)
        each = splitmix64(indices.astype(np.uint64) << np.uint64(32) | numbers.view(np.uint32))
        return np.diff(np.append(np.uint64(0), np.cumsum(each))[starts])
    if kind in (Kind.NUMBER, Kind.BOOLEAN, Kind.TIME):
        plain = values.to_numpy(zero_copy_only=False)
        if plain.dtype != object:
            bits: NDArray[np.unsignedinteger] = plain.view(f"u{plain.itemsize}")
            return bits
    return hash_categories(values)
