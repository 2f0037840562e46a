"""The rules by which a failed job gets another attempt, and a more frugal plan."""

import pytest

from daskgbm import DaskGBMError
from daskgbm.cluster.pool import RetryableError
from daskgbm.cluster.retry import MemoryFailures, RetryPolicy


def test_attempts_are_bounded_unless_they_get_further():
    policy = RetryPolicy()
    for rounds in (*range(1, 20), 19, 19, 19, 19):
        policy.record_failure(RetryableError("Lost."), rounds)
    with pytest.raises(DaskGBMError, match=r"Giving up after 5 attempts.* Lost\."):
        policy.record_failure(RetryableError("Lost."), 19)


def test_failures_for_lack_of_memory_are_counted_by_their_kind():
    policy = RetryPolicy()
    policy.record_failure(RetryableError("Lost."), 1)
    policy.record_failure(RetryableError("Out of memory.", memory=True), 2)
    policy.record_failure(RetryableError("Out of GPU memory.", memory=True, vram=True), 3)
    assert policy.memory_failures == MemoryFailures(total=2, vram=1)


def test_three_unexplained_failures_without_progress_count_as_lack_of_memory():
    policy = RetryPolicy()
    totals = []
    for _ in range(3):
        policy.record_failure(RetryableError("Lost."), 0)
        totals.append(policy.memory_failures.total)
    assert totals == [0, 0, 1]
