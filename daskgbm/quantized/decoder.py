"""Turning a quantized dataset's codes into the columns that XGBoost trains on.

Every packed column is a function of one stored column, so decoding is one lookup in a small table for each value. On a
GPU, the codes are copied as they are, and the lookups happen on the device.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.array_module import Array
from daskgbm.devices.cpu import Device
from daskgbm.encoding.bin_codes import BinEncoder, CodeFormat
from daskgbm.encoding.bins import Values
from daskgbm.encoding.blocks import Allocate, Block, allocate_blocks
from daskgbm.encoding.packing import Column, ColumnEncoding, Packing, pack_values
from daskgbm.quantized.codebook import Codebook


class _Lookup(NamedTuple):
    """How to compute one packed column."""

    #: The position of the stored column.
    source: int
    #: The result for each code, or ``None`` if the codes are the result. The last item is also that of any higher code.
    table: NDArray[Any] | None


@dataclass(frozen=True)
class Decoder:
    """Decodes the batches of one dense dataset for one packing. It lives on a worker, as part of a loader."""

    codebook: Codebook
    lookups: Sequence[_Lookup]
    result_type: np.dtype[Any]

    @classmethod
    def for_packing(cls, codebook: Codebook, packing: Packing) -> "Decoder":
        """Return a decoder to float32 values, which XGBoost puts into the same bins as the original values."""
        sources = {feature: position for position, column in enumerate(codebook.columns) for feature in column.features}
        lookups = []
        for column in packing.columns:
            source = sources[column.features[0]]
            lookups.append(_Lookup(source, _build_table(codebook, source, column)))
        return cls(codebook, lookups, np.dtype(np.float32))

    def to_bin_codes(self, bin_encoder: BinEncoder, code_format: CodeFormat) -> "Decoder":
        """Return a decoder to the sampled tier's bin codes. Most columns are stored as just those."""
        lookups = []
        for position, (source, values) in enumerate(self.lookups):
            assert values is not None
            table = bin_encoder.encode_column(position, values, code_format).astype(code_format.dtype)
            is_identity = np.array_equal(table, self.codebook.list_codes(source))
            lookups.append(_Lookup(source, None if is_identity else table))
        return replace(self, lookups=lookups, result_type=code_format.dtype)

    def gather(self, table: pa.Table, allocate: Allocate, map_columns: Callable[..., Any] = map) -> list[Block]:
        """Copy a batch's codes into one block for each type."""

        def copy_column(name: str, out: NDArray[Any]) -> None:
            np.concatenate([chunk.to_numpy() for chunk in table[name].chunks], out=out)

        blocks, outs = allocate_blocks([dtype.type for dtype in self.codebook.dtypes], table.num_rows, allocate)
        list(map_columns(copy_column, self.codebook.names, outs))
        return blocks

    def decode(self, blocks: Sequence[Block], device: Device) -> Array:
        """Return the packed columns as a matrix of rows on the device."""
        codes_by_source: dict[int, Array] = {}
        for positions, values in blocks:
            on_device = device.upload(values)
            codes_by_source |= {position: on_device[row] for row, position in enumerate(positions)}

        columns = device.arrays.empty((len(self.lookups), blocks[0].values.shape[1]), self.result_type)
        for position, (source, table) in enumerate(self.lookups):
            if table is None:
                columns[position] = codes_by_source[source]
            else:
                device.look_up(table, codes_by_source[source], out=columns[position])
        matrix = device.arrays.ascontiguousarray(columns.T)
        device.synchronize()
        return matrix


def _build_table(codebook: Codebook, source: int, column: Column) -> Values:
    """Return the packed column's value for each code of the stored column at the position ``source``."""
    stored = codebook.columns[source]
    values = codebook.code_values[source]
    if column.way is ColumnEncoding.BUNDLE:
        assert column.features == stored.features
        return values
    if stored.is_bundle:
        values = (values == 1 + stored.features.index(column.features[0])).astype(np.float32)
    if stored.has_missing:
        values = np.append(values, np.float32(np.nan))
    return pack_values(column, values)
