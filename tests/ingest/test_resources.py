"""Measuring the workers' cores and GPU memory."""

import pytest

import daskgbm
from daskgbm.cluster.pool import WorkerPool, wait_for_workers
from daskgbm.ingest import nccl
from daskgbm.ingest.resources import AllowedCores, share_cores


def cores(start, stop, quota=None):
    return AllowedCores(frozenset(range(start, stop)), quota)


@pytest.mark.parametrize(
    ("hosts", "allowed", "expected"),
    [
        ("aa", [cores(0, 20), cores(20, 40)], [20, 20]),
        ("aa", [cores(0, 40), cores(0, 40)], [20, 20]),
        ("aaaab", [cores(0, 12)] * 3 + [cores(12, 24), cores(0, 12)], [4, 4, 4, 12, 12]),
        ("aa", [cores(0, 20, quota=8), cores(20, 40, quota=8)], [4, 4]),
        ("aaa", [cores(0, 2)] * 3, [1, 1, 1]),
    ],
)
def test_a_core_is_divided_only_among_the_workers_that_can_use_it(hosts, allowed, expected):
    assert share_cores(hosts, allowed) == expected


def test_the_nccl_trial_can_be_repeated_and_has_a_deadline(client, monkeypatch):
    """The trial runs on the CPU here, which has no VRAM. A run starts a second tracker on the same worker later."""
    with WorkerPool(client, wait_for_workers(client)) as pool:
        for _ in range(2):
            assert nccl.free_vram_in_group(pool, "cpu") == dict.fromkeys(client.nthreads(), 0)

    monkeypatch.setattr(nccl, "_TRIAL_SECONDS", -1)
    with (
        pytest.raises(daskgbm.DaskGBMError, match="NCCL_SOCKET_IFNAME"),
        WorkerPool(client, wait_for_workers(client)) as pool,
    ):
        nccl.free_vram_in_group(pool, "cpu")
