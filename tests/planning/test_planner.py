"""The planner takes the fastest tier that fits the workers, or refuses the job and says what would fit."""

import re
from dataclasses import replace

import pytest
from dask.utils import parse_bytes
from hypothesis import given, settings
from hypothesis import strategies as st

from daskgbm import InputError
from daskgbm.planning.planner import make_execution_plan
from daskgbm.planning.sampling import RedrawSchedule, SampleFraction
from tests.planning.builders import GIB, make_workers, make_workload

SUGGESTED_MEMORY_LIMIT = re.compile(r"[Rr]aise `memory_limit=` to (\w+)")


def make_plan(workload, workers, tier="auto", oom_level=0):
    return make_execution_plan(workload, workers, tier, oom_level).plan


def quarters_of_gib(maximum):
    """Return a strategy for sizes from one quarter of a GiB to ``maximum`` quarters."""
    return st.integers(1, maximum).map(lambda quarters: quarters * GIB // 4)


@settings(max_examples=120)
@given(
    workload=st.builds(
        make_workload,
        rows=st.integers(0, 9).map(lambda power: 3 * 10**power),
        width=st.sampled_from([1, 20, 300, 2000]),
        gpu=st.booleans(),
        present=st.sampled_from([1.0, 0.9, 0.05]),
        depth=st.integers(0, 14),
        eval_rows=st.sampled_from([0, 5, 10**6]),
        spilled=st.booleans(),
    ),
    worker_count=st.integers(1, 6),
    ram=quarters_of_gib(256),
    vram=quarters_of_gib(320),
    disk=quarters_of_gib(4000),
    tier=st.sampled_from(["auto", "memory", "host", "disk", "sampled"]),
)
@pytest.mark.slow
def test_a_plan_stays_within_the_given_or_the_suggested_limits(*, workload, worker_count, ram, vram, disk, tier):
    if not workload.gpu:
        vram = 0
    try:
        plan = make_plan(workload, make_workers(worker_count, ram=ram, vram=vram, disk=disk), tier)
    except InputError as error:
        suggestion = SUGGESTED_MEMORY_LIMIT.search(str(error))
        if suggestion is None:
            return
        ram = parse_bytes(suggestion[1])
        plan = make_plan(workload, make_workers(worker_count, ram=ram, vram=vram, disk=disk), tier)

    assert sum(worker.rows for worker in plan.workers) == workload.train.rows
    assert all(worker.ram_bytes <= ram and worker.vram_bytes <= vram for worker in plan.workers)
    assert sum(worker.disk_bytes for worker in plan.workers) <= disk


@pytest.mark.parametrize(
    ("rows", "gpu", "tier"),
    [(10**7, False, "memory"), (2 * 10**8, False, "disk"), (10**7, True, "memory"), (2 * 10**8, True, "host")],
)
def test_auto_takes_the_fastest_tier_that_fits(rows, gpu, tier):
    workers = make_workers(1, ram=32 * GIB, vram=16 * GIB if gpu else 0)
    assert make_plan(make_workload(rows, gpu=gpu), workers).tier == tier


def test_the_host_tier_fills_the_free_vram_with_part_of_the_matrix():
    workload = make_workload(2 * 10**8, gpu=True)
    execution_plan = make_execution_plan(workload, make_workers(1, ram=64 * GIB, vram=16 * GIB))
    assert 0.5 < execution_plan.tier_config.cache_host_ratio < 1
    assert execution_plan.plan.workers[0].vram_bytes > 13 * GIB


def test_a_matrix_that_fits_neither_vram_nor_ram_goes_to_disk():
    workload = make_workload(2 * 10**8, gpu=True)
    assert make_plan(workload, make_workers(1, ram=8 * GIB, vram=16 * GIB)).tier == "disk"


def test_one_missing_value_more_than_doubles_the_cpu_matrix():
    dense = make_plan(make_workload(10**7), make_workers(1), "disk")
    with_missing = make_plan(make_workload(10**7, present=0.9999999), make_workers(1), "disk")
    assert with_missing.workers[0].disk_bytes / dense.workers[0].disk_bytes == pytest.approx(5.1 / 2.1, rel=0.05)


def test_only_deep_trees_on_a_wide_table_get_a_bounded_histogram_cache():
    deep_and_wide = make_execution_plan(make_workload(10**6, 1000, depth=14), make_workers(1))
    node_bytes = 16 * 256 * 1000
    assert deep_and_wide.tier_config.cached_nodes * node_bytes <= 2 * GIB

    ordinary = make_execution_plan(make_workload(10**6), make_workers(1))
    assert ordinary.tier_config.cached_nodes is None


def test_deep_trees_on_disk_get_larger_pages():
    workers = make_workers(1, ram=2 * GIB)
    shallow = make_execution_plan(make_workload(10**7, 200, depth=4), workers)
    deep = make_execution_plan(make_workload(10**7, 200, depth=10), workers)
    assert deep.tier_config.batch_rows > shallow.tier_config.batch_rows


def test_every_worker_is_planned_with_the_histograms_of_the_whole_tree():
    """A tree on 900 rows has up to 1,800 nodes, however few of those rows a worker has."""
    workload = make_workload(900, 150, depth=16)
    node_bytes = 16 * 256 * 150
    plan = make_plan(workload, make_workers(3))
    assert all(worker.ram_bytes > 1800 * node_bytes for worker in plan.workers)


def test_the_model_counts_toward_the_peak_but_never_causes_a_refusal():
    workload = make_workload(10**6, 10, depth=10)
    workers = make_workers(1, ram=GIB)
    short, long, endless = (make_plan(replace(workload, rounds=rounds), workers) for rounds in (1, 100, 10**6))
    assert short.workers[0].ram_bytes < long.workers[0].ram_bytes < endless.workers[0].ram_bytes <= GIB
    assert not long.notes
    assert "If all 1,000,000 rounds grow full trees" in endless.notes[-1]


@pytest.mark.parametrize("gpu", [False, True])
def test_each_tier_fits_its_fewest_workers_and_not_one_fewer(gpu):
    workload = make_workload(10**9, gpu=gpu, eval_rows=10**8, samplable=True)

    def find_tiers(worker_count):
        workers = make_workers(worker_count, ram=16 * GIB, vram=8 * GIB if gpu else 0, disk=10**15)
        return {tier_plan.tier: tier_plan for tier_plan in make_plan(workload, workers, "sampled").tiers}

    fewest = {tier: tier_plan.fewest_workers for tier, tier_plan in find_tiers(2).items()}
    assert fewest["memory"] > fewest["disk"] > fewest["sampled"] == 1
    for tier in workload.exact_tiers:
        assert find_tiers(fewest[tier])[tier].fits
        assert not find_tiers(fewest[tier] - 1)[tier].fits


def test_the_bytes_that_a_worker_sends_depend_on_the_bins_and_the_depth_but_not_on_the_rows():
    def count_sent_bytes(rows, worker_count):
        return make_plan(make_workload(rows), make_workers(worker_count)).workers[0].sent_bytes_per_round

    # A tree of depth 6 builds 32 histograms, and each of two workers sends three halves of each.
    assert count_sent_bytes(10**6, 2) == count_sent_bytes(10**7, 2) == 1.5 * 32 * 16 * 256 * 100
    assert count_sent_bytes(10**6, 1) == 0
    assert count_sent_bytes(10**6, 100) < 2 * count_sent_bytes(10**6, 2)


# Refusals


def test_a_refusal_suggests_a_number_of_workers_that_fits():
    workload = make_workload(4 * 10**8, 10)
    with pytest.raises(InputError, match=r"Cannot fit: .*worker 0 needs .* per-row state.*\n.*at least 3 workers"):
        make_plan(workload, make_workers(1))
    assert make_plan(workload, make_workers(3)).tier == "disk"


def test_a_refusal_suggests_a_memory_limit_that_fits():
    workload = make_workload(4 * 10**8, 10)
    with pytest.raises(InputError, match=SUGGESTED_MEMORY_LIMIT) as refusal:
        make_plan(workload, make_workers(1))
    ram = parse_bytes(SUGGESTED_MEMORY_LIMIT.search(str(refusal.value))[1])
    assert make_plan(workload, make_workers(1, ram=ram)).tier == "disk"


def test_a_refusal_of_the_memory_tier_suggests_the_disk_tier():
    with pytest.raises(InputError, match='Train with `tier="disk"`'):
        make_plan(make_workload(10**8), make_workers(1), "memory")


def test_a_refusal_for_disk_space_suggests_another_scratch_folder():
    with pytest.raises(InputError, match=r"scratch disk of /scratch, which has 1.0 GiB free.*\n.*`scratch=`"):
        make_plan(make_workload(10**8), make_workers(1, disk=GIB))


def test_a_spill_that_fits_in_ram_needs_no_room_on_disk():
    plan = make_plan(make_workload(2 * 10**7, spilled=True), make_workers(2, ram=100 * GIB, disk=5 * GIB))
    assert [worker.disk_bytes for worker in plan.workers] == [0, 0]


# The sampled tier


def plan_sample_fraction(rows, *, ram=8 * GIB, oom_level=0):
    workload = make_workload(rows, 10, samplable=True)
    return make_plan(workload, make_workers(1, ram=ram), "sampled", oom_level).resample_fraction


def test_the_sampled_tier_is_recommended_only_if_the_disk_cache_outgrows_ram():
    small = make_plan(make_workload(10**6, 200, samplable=True), make_workers(1))
    assert "sampled" not in " ".join(small.notes)

    large = make_plan(make_workload(10**8, 200, samplable=True), make_workers(1))
    assert large.tier == "disk"
    assert 'Consider `tier="sampled"`' in large.notes[-1]
    read_bytes = {tier_plan.tier: tier_plan.read_bytes_per_tree for tier_plan in large.tiers}
    assert read_bytes["memory"] == 0
    assert 0 < 10 * read_bytes["sampled"] < read_bytes["disk"]


def test_the_sampled_tier_is_not_recommended_while_most_of_the_cache_fits_in_ram():
    plan = make_plan(make_workload(2 * 10**7, 200, samplable=True), make_workers(1))
    (worker,) = plan.workers
    assert plan.tier == "disk"
    assert 0.6 * worker.disk_bytes < worker.ram_limit_bytes - worker.ram_bytes < worker.disk_bytes
    assert not plan.notes


def test_auto_refuses_a_job_that_only_the_sampled_tier_fits():
    with pytest.raises(InputError, match='train with `tier="sampled"`, which is approximate'):
        make_plan(make_workload(10**9, 10, samplable=True), make_workers(1))


@pytest.mark.parametrize(
    ("rows", "depth", "fraction"), [(10**6, 6, 1), (4 * 10**6, 6, 0.25), (10**7, 10, 0.5), (10**8, 6, 0.1)]
)
def test_the_sample_is_no_larger_than_the_trees_need(rows, depth, fraction):
    workload = make_workload(rows, 10, depth=depth, samplable=True)
    assert make_plan(workload, make_workers(1, ram=64 * GIB), "sampled").resample_fraction == fraction


@pytest.mark.parametrize(("fraction", "max_rounds"), [(0.001, 10), (0.01, 24), (0.5, 50)])
def test_only_a_large_sample_serves_many_rounds(fraction, max_rounds):
    workload = replace(make_workload(10**7, 100, samplable=True), fraction=SampleFraction(requested=fraction))
    plan = make_plan(workload, make_workers(1), "sampled")
    assert (plan.resample_rounds, plan.max_resample_rounds) == (10, max_rounds)


@pytest.mark.parametrize(("max_rounds", "draws"), [(40, [0, 10, 20, 40, 80, 120]), (10, list(range(0, 130, 10)))])
def test_the_periods_double_up_to_their_limit(max_rounds, draws):
    schedule = RedrawSchedule(10, max_rounds)
    assert sorted({schedule.period_of(iteration).start for iteration in range(130)}) == draws


def test_a_sample_that_memory_limits_does_not_grow_with_the_table():
    assert 10**9 * plan_sample_fraction(10**9) == pytest.approx(10**10 * plan_sample_fraction(10**10), rel=0.25)
    assert plan_sample_fraction(10**9, ram=8 * GIB) > 3 * plan_sample_fraction(10**9, ram=2 * GIB)


def test_a_refusal_of_a_sample_fraction_suggests_the_largest_that_fits():
    workload = replace(make_workload(10**9, 10, samplable=True), fraction=SampleFraction(requested=0.9))
    with pytest.raises(InputError, match=f"Lower `resample_fraction=` to {plan_sample_fraction(10**9)}"):
        make_plan(workload, make_workers(1), "sampled")


# Planning again after a worker ran out of memory


def test_running_out_of_memory_moves_auto_down_one_tier_each_time():
    workload = make_workload(10**7, gpu=True)
    workers = make_workers(1, vram=16 * GIB)
    tiers = [make_plan(workload, workers, oom_level=oom_level).tier for oom_level in range(4)]
    assert tiers == ["memory", "host", "disk", "disk"]


def test_running_out_of_memory_in_a_fixed_tier_never_gives_a_larger_plan():
    first = make_plan(make_workload(10**7), make_workers(1), "memory")
    retry = make_plan(make_workload(10**7), make_workers(1), "memory", oom_level=1)
    assert retry.workers[0].ram_bytes <= first.workers[0].ram_bytes


def test_running_out_of_memory_halves_the_sample():
    assert plan_sample_fraction(10**9, oom_level=1) == plan_sample_fraction(10**9) / 2


@pytest.mark.parametrize(("rows", "tier"), [(10**7, "auto"), (2 * 10**8, "auto"), (2 * 10**8, "host")])
def test_running_out_of_vram_moves_half_of_the_resident_matrix_to_the_host(rows, tier):
    workload = make_workload(rows, gpu=True)
    workers = make_workers(1, ram=64 * GIB, vram=16 * GIB)
    first = make_execution_plan(workload, workers, tier)
    retry = make_execution_plan(replace(workload, vram_failures=1), workers, tier, oom_level=1)

    assert retry.plan.tier == "host"
    matrix_in_vram = rows * 100 * (1 - (first.tier_config.cache_host_ratio or 0))
    assert retry.plan.workers[0].vram_bytes < first.plan.workers[0].vram_bytes - 0.4 * matrix_in_vram


def test_running_out_of_vram_moves_no_more_to_the_host_than_fits_there():
    workload = replace(make_workload(10**8, gpu=True), vram_failures=3)
    retry = make_execution_plan(workload, make_workers(1, ram=6 * GIB, vram=16 * GIB), "host", oom_level=3)
    assert 0.3 < retry.tier_config.cache_host_ratio < 0.6
    assert retry.plan.workers[0].ram_bytes <= 0.9 * 6 * GIB
