"""The predicted VRAM equals sizes that are derived from XGBoost's source. None of them is a measurement."""

from dataclasses import replace

import pytest

from daskgbm.planning.inputs import Load, TreeShape
from daskgbm.planning.matrix import ellpack
from daskgbm.planning.matrix.feature_shape import FeatureShape
from daskgbm.planning.planner import make_execution_plan
from daskgbm.planning.tier_config import TierConfig
from daskgbm.planning.usage import histograms, memory, row_state
from tests.planning.builders import GIB, make_workers, make_workload

NUMBER = FeatureShape(bins=256, present=1)
BOOLEAN = FeatureShape(bins=2, present=1)
FLAG = FeatureShape(bins=1, present=0.05, sparse=True)


def as_stored_by(version, features):
    """Return the features as this version of XGBoost stores them."""
    own_field_width = ellpack.has_own_field_widths(version)
    return [replace(feature, own_field_width=own_field_width) for feature in features]


@pytest.mark.parametrize(
    ("features", "longest_row", "bytes_before_3_5", "bytes_from_3_5", "full_rows"),
    [
        ([NUMBER] * 200, None, 200, 200, True),
        ([FeatureShape(256, 0.99)] * 200, None, 225, 225, True),
        ([FeatureShape(256, 0.5)] * 200, None, 225, 225, True),
        ([FeatureShape(254, 0.99)] * 200, None, 200, 200, True),
        ([NUMBER] * 100 + [BOOLEAN] * 400, None, 500, 150, True),
        ([FeatureShape(256, 0.0005)] * 100_000, 50, 156.25, 156.25, False),
    ],
)
def test_a_row_takes_the_smaller_of_the_two_layouts(features, longest_row, bytes_before_3_5, bytes_from_3_5, full_rows):
    for version, expected in (("3.4.1", bytes_before_3_5), ("3.5.0", bytes_from_3_5)):
        shapes = as_stored_by(version, features)
        assert ellpack.row_bytes(shapes, longest_row) == expected
        assert ellpack.prefers_full_rows(shapes, longest_row) == full_rows


def test_storing_only_true_values_saves_memory_only_before_xgboost_3_5():
    plain = [NUMBER] * 100 + [BOOLEAN] * 400
    sparse = [NUMBER] * 100 + [FLAG] * 400
    assert ellpack.row_bytes(as_stored_by("3.4.1", sparse)) == 315
    assert ellpack.row_bytes(as_stored_by("3.4.1", plain)) == 500
    assert ellpack.row_bytes(as_stored_by("3.5.0", sparse)) == 162.5
    assert ellpack.row_bytes(as_stored_by("3.5.0", plain)) == 150


def test_the_worst_case_row_is_that_of_a_rank_with_no_complete_row():
    assert ellpack.worst_case_row_bytes([FeatureShape(256, 0.99)] * 200) == 400
    assert ellpack.worst_case_row_bytes([NUMBER] * 200) == 200


@pytest.mark.parametrize(
    ("trees", "training_row_bytes", "eval_row_bytes"),
    [
        (TreeShape(), 48, 12),
        (TreeShape(outputs=3), 48 + 2 * 16 + 8, 12 + 2 * 8),
        (TreeShape(outputs=3, vector_leaves=True), 48 + 2 * 32, 12 + 2 * 8),
        (TreeShape(computes_auc=True), 48 + 12, 12 + 12),
    ],
)
def test_the_per_row_state_depends_on_the_outputs_and_the_metric(trees, training_row_bytes, eval_row_bytes):
    workload = replace(make_workload(1000, gpu=True, eval_rows=1000), trees=trees)
    assert row_state.total_bytes(workload, table_rows=(1, 0)) == training_row_bytes
    assert row_state.total_bytes(workload, table_rows=(0, 1)) == eval_row_bytes


def test_each_eval_set_has_page_buffers_of_its_own():
    rows = 10**8
    workload = make_workload(rows, gpu=True, eval_rows=rows)
    (worker,) = make_workers(1, vram=16 * GIB)
    tier_config = TierConfig("host", batch_rows=10**6, cache_host_ratio=1, page_bytes=4 * 10**8)
    without_eval_rows = memory.predict_usage(workload, Load(worker, (rows, 0), 1), tier_config)
    with_eval_rows = memory.predict_usage(workload, Load(worker, (rows, rows), 1), tier_config)

    # A page may exceed its planned size by one batch, whose rows take 100 bytes each.
    page_bytes = tier_config.page_bytes + 100 * tier_config.batch_rows
    assert with_eval_rows.vram - without_eval_rows.vram == 12 * rows + 2 * page_bytes


def test_histograms_beyond_the_cache_are_counted_for_1024_nodes_at_once():
    workload = make_workload(10**7, gpu=True, depth=14)
    node_bytes = 16 * 256 * 100
    assert histograms.gpu_bytes(workload, 10**7, cached_nodes=512) == (512 + 2 * 1024) * node_bytes


def test_a_gpu_plan_always_sets_the_size_of_the_histogram_cache():
    """By default, XGBoost 3.5 caches only 2 GiB, which is 524 nodes of this table."""
    workload = make_workload(10**6, 1000, gpu=True, depth=11)
    execution_plan = make_execution_plan(workload, make_workers(1, ram=64 * GIB, vram=80 * GIB))
    assert execution_plan.tier_config.cached_nodes == 2048
