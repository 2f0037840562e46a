"""The disk tier on scratch disks with unusual paths, or with no room."""

import os
import shutil
import subprocess
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import daskgbm
from daskgbm import DaskGBMError, Dataset
from daskgbm.events import Listener
from daskgbm.streaming.cache_space import CacheSpace
from daskgbm.training.config.options import TrainOptions
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.run import run_training
from tests.faults import worker_processes
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

pytestmark = pytest.mark.slow

MIB = 2**20


@pytest.fixture
def small_disk(tmp_path):
    """A folder on a file system of 16 MiB."""
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs to mount a file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("name", ["données 数据", "a::b", 'it\'s "a" #1?x=[y]\\%s\t*'])
def test_any_valid_scratch_path_works(client, tmp_path, name):
    data = Dataset(write_parquet(mixed_table(), tmp_path / "data", 2), label="y")
    options = {"scratch": tmp_path / name}
    expected = train_plain({}, mixed_table(), 3)
    result = daskgbm.train(client, CPU, data, 3, tier="disk", **options)
    assert_same_predictions(result.booster, expected, xgboost_features(mixed_table()))
    with daskgbm.prepare(client, CPU, data, tier="disk", **options) as prepared:
        assert_same_predictions(
            daskgbm.train(client, CPU, prepared, 3).booster, expected, xgboost_features(mixed_table())
        )
    assert sorted(os.listdir(tmp_path)) == sorted(["data", name])
    assert not os.listdir(tmp_path / name)


def test_a_disk_that_fills_after_the_plan_is_named_and_kills_no_worker(client, tmp_path, small_disk):
    class Filler(Listener):
        """Fills the disk once the plan is made, except for ``free_bytes``."""

        def planned(self, plan):
            (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - free_bytes))

    frame = pd.DataFrame(np.random.default_rng(0).random((40_000, 20))).add_prefix("x")
    data = Dataset(write_parquet(frame, tmp_path / "data", 2), label="x0")
    workers = worker_processes(client)
    outcomes = []
    for free_bytes in (0, 4096, 500_000, 1_500_000, 1_700_000, 1_900_000, 8 * MIB):  # noqa: B007
        try:
            request = TrainRequest.build(CPU, data, 2, TrainOptions(tier="disk", scratch=small_disk))
            run_training(request, nullcontext(client), listener=Filler())
            outcomes.append("trained")
        except DaskGBMError as error:
            outcomes.append("full" if str(error).startswith("The scratch disk of worker") else str(error))
        (small_disk / "filler").unlink()
    assert outcomes == ["full"] * 6 + ["trained"]
    assert worker_processes(client) == workers


def test_a_neighbor_cannot_take_the_room_that_a_rank_has_claimed(small_disk):
    first = CacheSpace(small_disk, 10 * MIB, bins=0)
    first.make_room(small_disk / "cache", MIB)
    with pytest.raises(OSError, match="No space left"):
        CacheSpace(small_disk, 8 * MIB, bins=0)
    first.close()
    CacheSpace(small_disk, 8 * MIB, bins=0).close()
