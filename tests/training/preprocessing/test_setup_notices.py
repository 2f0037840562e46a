"""Notices for set-ups that train, but are often a mistake."""

import numpy as np
import pytest

import daskgbm
from daskgbm import Dataset
from tests.helpers import CPU, mixed_table, write_parquet

FRAME = mixed_table(400)


@pytest.mark.parametrize(
    ("label", "params", "expect_notice"),
    [
        (FRAME.y > 2, {}, True),
        ((FRAME.y > 2).astype(int), {}, True),
        ((FRAME.y > 2).astype(int), {"objective": "reg:squarederror"}, False),
        (FRAME["count"] % 3, {}, False),
        (FRAME["count"] % 3 / 2, {}, False),
    ],
)
def test_a_label_of_0_and_1_with_no_objective_gets_a_notice(client, notices, label, params, expect_notice):
    daskgbm.plan(client, params | CPU, Dataset(FRAME.assign(y=label), label="y"))
    assert ("binary:logistic" in notices.getvalue()) == expect_notice


def test_only_the_unweighted_eval_set_of_weighted_training_is_named(client, notices):
    weighted = Dataset(FRAME.assign(w=2.0), label="y", weight="w")
    unweighted = Dataset(FRAME, label="y")
    daskgbm.plan(client, CPU, unweighted, evals=[(weighted, "first")])
    daskgbm.plan(client, CPU, weighted, evals=[(weighted, "train"), (unweighted, "test")], valid_fraction=0.2)
    (message,) = (line for line in notices.getvalue().splitlines() if "weighted" in line)
    assert "the eval set 'test' is not" in message


@pytest.mark.parametrize("form", ["parquet", "csv", "frame"])
@pytest.mark.slow
def test_validation_rows_that_where_excludes_get_a_notice(client, tmp_path, notices, form):
    frame = FRAME.assign(row=np.arange(400))
    if form == "parquet":
        data = write_parquet(frame, tmp_path, 4)
    elif form == "csv":
        data = tmp_path / "t.csv"
        frame.to_csv(data, index=False)
    else:
        data = frame

    for where, valid_where, expect_notice in (
        ("row != 399", "count > 20 OR row > 390", True),
        ("b > 0", "row >= 300", True),  # The condition is null for these rows, so it excludes them.
        ("row >= 100", "row >= 300", False),
        ("city != 'Oslo'", "row >= 300 AND city != 'Oslo'", False),
    ):
        notices.seek(0)
        notices.truncate()
        daskgbm.plan(client, CPU, Dataset(data, label="y", where=where), valid_where=valid_where)
        assert ("keeps out of training" in notices.getvalue()) == expect_notice, where
