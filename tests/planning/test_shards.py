"""Every split goes to one worker, and the workers get about the same number of rows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskgbm.planning.shards import assign_splits

FOUR_EQUAL_SPLITS = dict.fromkeys(range(4), 10)


@given(split_rows=st.lists(st.integers(0, 10**6), min_size=1, max_size=200), worker_count=st.integers(1, 40))
def test_splits_with_rows_are_assigned_once_in_order_and_evenly(split_rows, worker_count):
    workers = [str(index) for index in range(worker_count)]
    splits_by_worker = assign_splits(dict(enumerate(split_rows)), workers)

    assigned_splits = [split for splits in splits_by_worker.values() for split in splits]
    assert assigned_splits == [split for split, rows in enumerate(split_rows) if rows]
    for splits in splits_by_worker.values():
        assert sum(split_rows[split] for split in splits) <= sum(split_rows) / worker_count + max(split_rows)


def test_spilled_splits_go_to_their_preferred_workers():
    assert assign_splits(FOUR_EQUAL_SPLITS, "ab", dict(enumerate("baba"))) == {"a": [1, 3], "b": [0, 2]}


@pytest.mark.parametrize("preferred_workers", ["bbba", "caca"], ids=["unbalanced", "lost worker"])
def test_preferred_workers_are_ignored_if_they_are_unbalanced_or_lost(preferred_workers):
    assert assign_splits(FOUR_EQUAL_SPLITS, "ab", dict(enumerate(preferred_workers))) == {"a": [0, 1], "b": [2, 3]}
