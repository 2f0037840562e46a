"""The detector of one-hot columns gives exact answers, however the rows are divided among batches and workers."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskgbm.survey.one_hot import OneHotDetector, pack_bits

NAMES = list("abcdefghijkl")


def make_flags(random, rows):
    """Return a boolean matrix of flags by rows. The first four flags are one-hot, and the others are independent."""
    true_fractions = random.choice([0, 0.002, 0.02, 0.5], (len(NAMES), 1))
    flags = random.random((len(NAMES), rows)) < true_fractions
    flags[:4] = random.integers(0, 4, rows) == np.arange(4)[:, None]
    return flags


def detect_on_two_workers(random, flags, batch_lengths):
    """Give each batch to one of two detectors at random, and return the merged detector."""
    columns = {name: pa.chunked_array([values]) for name, values in zip(NAMES, flags, strict=True)}
    first = OneHotDetector.among(NAMES)
    second = OneHotDetector.among(NAMES)
    for start, stop in itertools.pairwise(np.cumsum([0, *batch_lengths])):
        detector = first if random.random() < 0.6 else second
        detector.add({name: pack_bits(column[start:stop]) for name, column in columns.items()})
    first.merge(second)
    return first


@given(seed=st.integers(0, 2**32), batch_lengths=st.lists(st.integers(1, 1500), min_size=1, max_size=5))
@pytest.mark.slow
def test_exclusive_pairs_counts_and_groups_are_exact(seed, batch_lengths):
    random = np.random.default_rng(seed)
    rows = sum(batch_lengths)
    flags = make_flags(random, rows)
    detector = detect_on_two_workers(random, flags, batch_lengths)

    rows_with_both = flags.astype(int) @ flags.T
    expected_pairs = (rows_with_both == 0) & ~np.eye(len(NAMES), dtype=bool)
    np.testing.assert_array_equal(detector.get_exclusive_pairs(NAMES), expected_pairs)
    assert list(detector.trues.values()) == flags.sum(axis=1).tolist()
    for group in detector.groups(rows, NAMES):
        group_flags = flags[[NAMES.index(name) for name in group]]
        assert (group_flags.sum(axis=0) == 1).all()
