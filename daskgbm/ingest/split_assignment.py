"""Dividing a source's splits among the workers for a single pass, as in a survey or an evaluation."""

from collections.abc import Sequence

from daskgbm.data.core.splits import Split
from daskgbm.data.source import Source
from daskgbm.planning.shards import assign_splits, rebalance
from daskgbm.quantized.source import QuantizedSource


def assign_source_splits(source: Source, addresses: Sequence[str], *, prefer_holders: bool) -> dict[str, list[Split]]:
    """Return the splits for each worker address, with about equal rows. A worker may get none.

    Splits that share a remote byte range stay together. With ``prefer_holders``, a cached partition is read by the
    worker that holds it, as far as the balance allows. Otherwise each worker gets consecutive rows.
    """
    units = {unit[0].index: unit for unit in source.units()}
    unit_rows = {first_index: sum(split.rows for split in unit) for first_index, unit in units.items()}
    holders = source.holders
    preferred_workers = rebalance(unit_rows, addresses, holders) if prefer_holders and holders else None
    return {
        address: [split for first_index in first_indices for split in units[first_index]]
        for address, first_indices in assign_splits(unit_rows, addresses, preferred_workers).items()
    }


def assign_readers(source: Source, addresses: Sequence[str]) -> dict[int, int]:
    """Return for each split the index of the worker that is to survey it."""
    splits_by_address = assign_source_splits(source, addresses, prefer_holders=True)
    return {split.index: index for index, address in enumerate(addresses) for split in splits_by_address[address]}


def find_preferred_workers(source: Source, addresses: Sequence[str]) -> dict[int, int]:
    """Return for each split the index of the worker that spills it in a survey. It is empty if nothing is spilled.

    A quantized dataset gives the answer for the files that it was made from. Its ranks then get the same rows as they
    would from those files, which matters because XGBoost's row sampling depends on that.
    """
    if not isinstance(source, QuantizedSource):
        return assign_readers(source, addresses) if source.needs_spill else {}

    unit_rows = {position: unit.rows for position, unit in enumerate(source.spill_units)}
    units_by_address = assign_splits(unit_rows, addresses)
    return {
        split: index
        for index, address in enumerate(addresses)
        for position in units_by_address[address]
        for split in source.spill_units[position].splits
    }
