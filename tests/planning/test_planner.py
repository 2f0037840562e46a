import re
from dataclasses import replace

import pytest
from dask.utils import parse_bytes
from hypothesis import given, settings
from hypothesis import strategies as st

from daskgbm import InputError
from daskgbm.planning.inputs import FeatureShape, TableShape, TreeShape, WorkerResources, Workload
from daskgbm.planning.planner import make_execution_plan
from daskgbm.planning.sampling import SampleFraction
from daskgbm.planning.shards import assign_splits

GIB = 2**30


def workload(rows, width=100, *, gpu=False, present=1.0, depth=6, valid=0, spilled=False):
    def table(count):
        splits = dict.fromkeys(range(min(count, 128)), -(-count // 128))
        return TableShape(splits, (FeatureShape(256, present),) * width, 4 * width, 2**20, spilled=spilled)

    return Workload(table(rows), (table(valid),) if valid else (), TreeShape(max_depth=depth), gpu)


def workers(count, ram=8 * GIB, vram=0, disk=1000 * GIB):
    return [
        WorkerResources(f"tcp://{i}", str(i), 2, ram, GIB // 5, "/scratch", "one disk", disk, vram)
        for i in range(count)
    ]


@given(rows=st.lists(st.integers(0, 10**6), min_size=1, max_size=200), count=st.integers(1, 40))
def test_shards_hold_every_row_once_in_order_and_evenly(rows, count):
    shards = assign_splits(dict(enumerate(rows)), [str(i) for i in range(count)])
    assert [split for shard in shards.values() for split in shard] == [i for i, n in enumerate(rows) if n]
    assert max(sum(rows[i] for i in shard) for shard in shards.values()) <= sum(rows) / count + max(rows)


def test_spilled_splits_stay_at_home_unless_that_is_uneven_or_gone():
    rows = dict.fromkeys(range(4), 10)
    assert assign_splits(rows, "ab", dict(enumerate("baba"))) == {"a": [1, 3], "b": [0, 2]}
    for preferred_workers in ("bbba", "caca"):
        assert assign_splits(rows, "ab", dict(enumerate(preferred_workers))) == {"a": [0, 1], "b": [2, 3]}


@settings(max_examples=120)
@given(
    work=st.builds(
        workload,
        st.integers(0, 9).map(lambda power: 3 * 10**power),
        st.sampled_from([1, 20, 300, 2000]),
        gpu=st.booleans(),
        present=st.sampled_from([1.0, 0.9, 0.05]),
        depth=st.integers(0, 14),
        valid=st.sampled_from([0, 5, 10**6]),
        spilled=st.booleans(),
    ),
    count=st.integers(1, 6),
    limits=st.tuples(st.integers(1, 256), st.integers(1, 320), st.integers(1, 4000)),
    tier=st.sampled_from(["auto", "memory", "host", "disk", "sampled"]),
)
def test_a_plan_respects_its_budgets_and_a_refusal_names_a_limit_that_works(work, count, limits, tier):
    ram, vram, disk = (limit * GIB // 4 for limit in limits)
    try:
        plan = make_execution_plan(work, workers(count, ram, vram * work.gpu, disk), tier).plan
    except InputError as refusal:
        advice = re.search(r"aise `memory_limit=` to (\w+)", str(refusal))
        if advice is None:
            return
        ram = parse_bytes(advice[1])
        plan = make_execution_plan(work, workers(count, ram, vram * work.gpu, disk), tier).plan
    assert sum(worker.rows for worker in plan.workers) == work.train.rows
    assert all(worker.ram_bytes <= ram and worker.vram_bytes <= vram * work.gpu for worker in plan.workers)
    assert sum(worker.disk_bytes for worker in plan.workers) <= disk


@pytest.mark.parametrize(
    ("rows", "gpu", "tier"),
    [(10**7, False, "memory"), (10**8 * 2, False, "disk"), (10**7, True, "memory"), (2 * 10**8, True, "host")],
)
def test_auto_takes_the_fastest_tier_that_fits(rows, gpu, tier):
    assert make_execution_plan(workload(rows, gpu=gpu), workers(1, 32 * GIB, 16 * GIB * gpu)).plan.tier == tier


def test_the_host_tier_keeps_in_vram_what_the_rows_leave_free():
    work, card = workload(2 * 10**8, gpu=True), workers(1, 64 * GIB, 16 * GIB)
    scheduled = make_execution_plan(work, card)
    assert 0.5 < scheduled.tier_config.cache_host_ratio < 1
    assert scheduled.plan.workers[0].vram_bytes > 13 * GIB
    assert make_execution_plan(work, [replace(card[0], ram=8 * GIB)]).plan.tier == "disk"


def test_one_missing_value_is_paid_for():
    dense, gappy = (make_execution_plan(workload(10**7, present=p), workers(1), "disk").plan for p in (1.0, 0.9999999))
    assert gappy.workers[0].disk_bytes / dense.workers[0].disk_bytes == pytest.approx(5.1 / 2.1, rel=0.05)


def test_deep_trees_on_a_wide_table_get_a_bounded_histogram_cache():
    assert (
        make_execution_plan(workload(10**6, 1000, depth=14), workers(1)).tier_config.cached_nodes * 16 * 256_000
        <= 2 * GIB
    )
    assert make_execution_plan(workload(10**6), workers(1)).tier_config.cached_nodes is None


def test_deep_trees_on_disk_get_larger_pages():
    shallow, deep = (
        make_execution_plan(workload(10**7, 200, depth=depth), workers(1, 1700 * 2**20)) for depth in (4, 10)
    )
    assert deep.tier_config.batch_rows > shallow.tier_config.batch_rows


def test_each_kill_for_memory_gives_a_leaner_plan():
    plans = [
        make_execution_plan(workload(10**7, gpu=True), workers(1, vram=16 * GIB), oom_level=n).plan for n in range(4)
    ]
    assert [plan.tier for plan in plans] == ["memory", "host", "disk", "disk"]
    usual, lean = (
        make_execution_plan(workload(10**7), workers(1), "memory", n).plan.workers[0].ram_bytes for n in (0, 1)
    )
    assert lean <= usual


def test_a_refusal_says_what_would_fit():
    with pytest.raises(InputError, match=r"Cannot fit: .*worker 0 needs .* per-row state.*\n.*at least 3 workers"):
        make_execution_plan(workload(4 * 10**8, 10), workers(1))
    assert make_execution_plan(workload(4 * 10**8, 10), workers(3)).plan.tier == "disk"
    with pytest.raises(InputError, match='Train with `tier="disk"`'):
        make_execution_plan(workload(10**8), workers(1), "memory")
    with pytest.raises(InputError, match=r"scratch disk of /scratch, which has 1.0 GiB free.*\n.*`scratch=`"):
        make_execution_plan(workload(10**8), workers(1, disk=GIB))


def test_the_sampled_tier_is_recommended_and_never_chosen():
    def plan(rows, width):
        return make_execution_plan(replace(workload(rows, width), samplable=True), workers(1)).plan

    assert "sampled" not in " ".join(plan(10**6, 200).notes)
    bound = plan(10**8, 200)
    assert (bound.tier, 'Consider `tier="sampled"`' in bound.notes[-1]) == ("disk", True)
    read = {tier.tier: tier.read_bytes_per_tree for tier in bound.tiers}
    assert read["memory"] == 0 < 10 * read["sampled"] < read["disk"]
    with pytest.raises(InputError, match='train with `tier="sampled"`, which is approximate'):
        plan(10**9, 10)


def test_the_sample_follows_the_memory_and_not_the_table():
    def plan(rows, ram=8 * GIB, **options):
        return make_execution_plan(
            replace(workload(rows, 10), samplable=True), workers(1, ram), "sampled", **options
        ).plan

    assert plan(10**6).resample_fraction == 1
    sizes = [rows * plan(rows).resample_fraction for rows in (10**9, 10**10)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.25)
    assert plan(10**9, 32 * GIB).resample_fraction > 3 * plan(10**9).resample_fraction
    assert plan(10**9, oom_level=1).resample_fraction == plan(10**9).resample_fraction / 2
    greedy = replace(workload(10**9, 10), samplable=True, fraction=SampleFraction(0.9))
    with pytest.raises(InputError, match=f"Lower `resample_fraction=` to {plan(10**9).resample_fraction}"):
        make_execution_plan(greedy, workers(1), "sampled")


@pytest.mark.parametrize(("rows", "tier"), [(10**7, "auto"), (2 * 10**8, "auto"), (2 * 10**8, "host")])
def test_running_out_of_vram_moves_half_of_what_was_there_to_the_host(rows, tier):
    work, card = workload(rows, gpu=True), workers(1, 64 * GIB, 16 * GIB)
    first = make_execution_plan(work, card, tier)
    retry = make_execution_plan(replace(work, vram_failures=1), card, tier, oom_level=1)
    assert retry.plan.tier == "host"
    matrix_in_vram = rows * 100 * (1 - (first.tier_config.cache_host_ratio or 0))
    assert retry.plan.workers[0].vram_bytes < first.plan.workers[0].vram_bytes - 0.4 * matrix_in_vram


def test_running_out_of_vram_moves_no_more_to_the_host_than_fits_there():
    work, card = workload(10**8, gpu=True), workers(1, 6 * GIB, 16 * GIB)
    retry = make_execution_plan(replace(work, vram_failures=3), card, "host", oom_level=3)
    assert 0.3 < retry.tier_config.cache_host_ratio < 0.6
    assert retry.plan.workers[0].ram_bytes <= 0.9 * 6 * GIB
