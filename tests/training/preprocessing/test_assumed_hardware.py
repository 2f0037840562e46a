"""A plan can be made for workers and GPUs that this machine does not have."""

import json

import pytest

import daskgbm
from daskgbm import Dataset, InputError
from tests.helpers import mixed_table, run_cli, write_parquet

GIB = 2**30


@pytest.fixture
def data(tmp_path):
    return write_parquet(mixed_table(), tmp_path / "data", files=3)


def test_the_command_plans_for_gpus_and_for_more_memory_than_this_machine_has(data):
    hardware = ["--device", "cuda", "--device-memory-limit", "16GiB", "--memory-limit", "100TiB"]
    process = run_cli("plan", data, "--label", "y", "--assume-workers", 6, *hardware, "--json")
    assert process.returncode == 0, process.stderr

    plan = json.loads(process.stdout)
    assert (plan["device"], plan["tier"]) == ("cuda", "memory")
    assert plan["notes"][0].startswith("This plan assumes 6 workers")
    assert [worker["vram_limit_bytes"] for worker in plan["workers"]] == [16 * GIB] * 6
    assert sum(worker["rows"] for worker in plan["workers"]) == 3000
    assert all(worker["vram_bytes"] and worker["sent_bytes_per_round"] for worker in plan["workers"])
    fewest_workers = {tier_plan["tier"]: tier_plan["fewest_workers"] for tier_plan in plan["tiers"]}
    assert fewest_workers == {"memory": 1, "host": 1, "disk": 1, "sampled": 1}


def test_assumed_workers_get_the_plan_of_real_ones(cluster_of, data):
    arguments = ({"device": "cpu"}, Dataset(data, label="y"))
    options = {"memory_limit": "1GiB", "tier": "disk"}
    assumed = daskgbm.plan(cluster_of(2), *arguments, assume_workers=3, **options)
    real = daskgbm.plan(cluster_of(3), *arguments, **options)

    def list_figures(plan):
        return [(w.rows, w.disk_bytes, w.read_bytes_per_round, w.sent_bytes_per_round) for w in plan.workers]

    assert list_figures(assumed) == list_figures(real)
    assert (assumed.tiers, assumed.columns) == (real.tiers, real.columns)


def test_the_printed_plan_of_many_workers_lists_only_the_busiest(client, data):
    plan = daskgbm.plan(client, {}, Dataset(data, label="y"), assume_workers=100)
    assert len(plan.workers) == 100
    assert "These are the busiest of 100 workers." in str(plan)
    assert len(str(plan).splitlines()) < 50


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({}, {"assume_workers": 0}, "must be a whole number of 1 or more"),
        ({}, {"assume_workers": 10**6}, "must be at most 16,384"),
        ({"device": "cuda"}, {"assume_workers": 2}, "Set `device_memory_limit=`"),
        ({}, {"assume_workers": 2, "device_memory_limit": "16MiB", "memory_limit": "8GiB"}, "Cannot fit: .* of VRAM"),
    ],
)
def test_impossible_workers_are_refused(client, data, params, options, message):
    with pytest.raises(InputError, match=message):
        daskgbm.plan(client, params, Dataset(data, label="y"), **options)
