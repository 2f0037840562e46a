"""The VRAM model, against sizes that are worked out by hand from XGBoost's source. None is a measurement."""

from dataclasses import replace

import pytest

from daskgbm.planning import ellpack, memory
from daskgbm.planning.inputs import FeatureShape, TreeShape
from daskgbm.planning.memory import TierConfig
from daskgbm.planning.planner import make_execution_plan
from tests.planning.test_planner import GIB, workers, workload

NUMBER, BOOLEAN = FeatureShape(256, 1), FeatureShape(2, 1)
FLAG = FeatureShape(1, 0.05, sparse=True)


def in_xgboost(version, features):
    """Return the features as this version of XGBoost stores them."""
    own_field_width = ellpack.has_own_field_widths(version)
    return [replace(feature, own_field_width=own_field_width) for feature in features]


@pytest.mark.parametrize(
    ("features", "longest_row", "before_3_5", "from_3_5", "full_rows"),
    [
        ([NUMBER] * 200, None, 200, 200, True),
        ([FeatureShape(256, 0.99)] * 200, None, 225, 225, True),
        ([FeatureShape(256, 0.5)] * 200, None, 225, 225, True),
        ([FeatureShape(254, 0.99)] * 200, None, 200, 200, True),
        ([NUMBER] * 100 + [BOOLEAN] * 400, None, 500, 150, True),
        ([FeatureShape(256, 0.0005)] * 100_000, 50, 156.25, 156.25, False),
    ],
)
def test_the_size_of_a_row(features, longest_row, before_3_5, from_3_5, full_rows):
    for version, expected in (("3.4.1", before_3_5), ("3.5.0", from_3_5)):
        shapes = in_xgboost(version, features)
        assert ellpack.row_bytes(shapes, longest_row) == expected
        assert ellpack.prefers_full_rows(shapes, longest_row) == full_rows


def test_storing_only_true_values_pays_only_before_3_5():
    plain = [NUMBER] * 100 + [BOOLEAN] * 400
    sparse = [NUMBER] * 100 + [FLAG] * 400
    assert ellpack.row_bytes(in_xgboost("3.4.1", sparse)) == 315
    assert ellpack.row_bytes(in_xgboost("3.4.1", plain)) == 500
    assert ellpack.row_bytes(in_xgboost("3.5.0", sparse)) == 162.5
    assert ellpack.row_bytes(in_xgboost("3.5.0", plain)) == 150


def test_a_layout_that_xgboost_chooses_is_planned_for_a_rank_with_no_complete_row():
    assert ellpack.worst_case_row_bytes([FeatureShape(256, 0.99)] * 200) == 400
    assert ellpack.worst_case_row_bytes([NUMBER] * 200) == 200


@pytest.mark.parametrize(
    ("trees", "training_row", "eval_row"),
    [
        (TreeShape(), 48, 12),
        (TreeShape(outputs=3), 48 + 2 * 16 + 8, 12 + 2 * 8),
        (TreeShape(outputs=3, vector_leaves=True), 48 + 2 * 32, 12 + 2 * 8),
        (TreeShape(computes_auc=True), 48 + 12, 12 + 12),
    ],
)
def test_the_state_of_a_row(trees, training_row, eval_row):
    work = replace(workload(1000, gpu=True, valid=1000), trees=trees)
    assert [memory.row_state_bytes(work, rows) for rows in ((1, 0), (0, 1))] == [training_row, eval_row]


def test_each_eval_set_has_page_buffers_of_its_own():
    work, (worker,) = workload(10**8, gpu=True, valid=10**8), workers(1, vram=16 * GIB)
    tier_config = TierConfig("host", 10**6, cache_host_ratio=1, page_bytes=4 * 10**8)
    without, with_evals = (memory.predict_usage(work, worker, (10**8, rows), tier_config).vram for rows in (0, 10**8))
    assert with_evals - without == 12 * 10**8 + 2 * (4 * 10**8 + 100 * 10**6)


def test_histograms_beyond_the_cache_are_counted_for_1024_nodes_at_once():
    work = workload(10**7, gpu=True, depth=14)
    assert memory.histogram_bytes(work, 10**7, 512) == (512 + 2 * 1024) * 16 * 256 * 100


def test_a_gpu_is_always_told_how_many_histograms_to_cache():
    """XGBoost 3.5 would stop at 2 GiB, which is 524 nodes of this table."""
    assert (
        make_execution_plan(
            workload(10**6, 1000, gpu=True, depth=11), workers(1, 64 * GIB, 80 * GIB)
        ).tier_config.cached_nodes
        == 2048
    )
