"""Dividing a source's splits among the workers for a single pass, as in a survey or an evaluation."""

from collections.abc import Sequence

from daskgbm.data.core.splits import Split
from daskgbm.data.source import Source
from daskgbm.planning.shards import assign_splits, rebalance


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
