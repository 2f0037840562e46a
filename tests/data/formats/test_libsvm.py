"""LIBSVM files give the model that XGBoost trains on the same sparse matrix, and an invalid line is named."""

import gzip

import numpy as np
import pytest
import scipy.sparse
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

import daskgbm
import daskgbm.survey.sample
from daskgbm import Dataset, InputError
from daskgbm.data.core.kinds import ENTRIES
from tests.helpers import CPU, open_source, read_source

PARAMS = {"max_depth": 4, "min_child_weight": 10}
VALUES = st.floats(-1e6, 1e6, width=32)
#: Each row is a label, and a mapping from feature index to value.
ROWS = st.lists(st.tuples(st.integers(-3, 3), st.dictionaries(st.integers(0, 10**6), VALUES, max_size=8)), min_size=1)


@settings(max_examples=60)
@given(
    rows=ROWS,
    line_end=st.sampled_from(["\n", "\r\n", " \n\n", " # a: comment\n"]),
    separator=st.sampled_from(" \t"),
    has_qid=st.booleans(),
    compressed=st.booleans(),
)
def test_every_row_is_read_once_however_the_file_is_written_and_cut(
    tmp_path_factory, rows, line_end, separator, has_qid, compressed
):
    rows = rows * 20
    lines = []
    for number, (label, entries) in enumerate(rows):
        tokens = [f"{label:+}"]
        if has_qid:
            tokens.append(f"qid:{number // 3}")
        tokens.extend(f"{index}:{value!r}" for index, value in entries.items())
        lines.append(separator.join(tokens))
    text = ("\ufeff# title\n" + line_end.join(lines)).encode()
    path = tmp_path_factory.mktemp("libsvm") / ("t.gz" if compressed else "t")
    path.write_bytes(gzip.compress(text) if compressed else text)

    table = read_source(open_source(path, format="libsvm"), shares=5)

    assert table["label"].to_pylist() == [label for label, _ in rows]
    entries_read = [[(entry["index"], entry["value"]) for entry in row] for row in table[ENTRIES].to_pylist()]
    assert entries_read == [sorted(entries.items()) for _, entries in rows]
    if has_qid:
        assert table["qid"].to_pylist() == [str(number // 3) for number in range(len(rows))]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 3:x", "the value 'x', which is not a number"),
        ("1 3", "'3' where it should have index:value"),
        ("1 3:1:2", "'3:1:2' where"),
        ("1 3:", "the value ''"),
        ("yes 3:1", "the label 'yes'"),
        ("1,2 3:1", "the label '1,2'"),
        ("1 -3:1", "the feature index '-3'"),
        ("1 2.5:1", "the feature index '2.5'"),
        ("1 99999999999999999999:1", "indices are whole numbers from 0 to 16,777,215"),
        ("1 3:1 4:1 3:2", "the feature index 3 twice"),
        ("1 3:1e99", "only finite float32"),
        ("1 qid:4 3:1", "the feature index 'qid'"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, row, message):
    path = tmp_path / "t.txt"
    path.write_text("# title\n" + "0 1:1 5:2\n\n" * 600 + f"{row}\n" + "0 1:1\n" * 100)
    with pytest.raises(InputError, match=f"Line 1,202 of {path} has .*{message}"):
        read_source(open_source(path), shares=7)


@pytest.mark.parametrize(("name", "row"), [("t.tsv", "1\t12:30"), ("t.txt", "1,3.5,2020-01-01 12:30")])
def test_a_csv_file_with_times_of_day_is_not_taken_for_libsvm(tmp_path, name, row):
    (tmp_path / name).write_text(f"{row}\n" * 20)
    assert open_source(tmp_path).stored_columns[:2] == ["0", "1"]


def make_sparse_table(rows, width, seed):
    """Return a random CSR matrix, and labels that depend on its first six columns."""
    x = scipy.sparse.random(rows, width, 0.2, "csr", np.float32, np.random.default_rng(seed))
    noise = np.random.default_rng(seed).normal(size=rows) / 4
    return x, (x[:, :6].sum(axis=1).A1 + noise).astype(np.float32)


@pytest.mark.parametrize("tier", ["memory", "disk"])
def test_files_of_several_widths_give_one_model_with_the_indices_as_written(trio, tmp_path, tier):
    narrow_x, narrow_y = make_sparse_table(600, 12, seed=1)
    medium_x, medium_y = make_sparse_table(900, 20, seed=0)
    valid_x, valid_y = make_sparse_table(300, 40, seed=2)
    (tmp_path / "train").mkdir()
    dump_svmlight_file(narrow_x, narrow_y, str(tmp_path / "train/1"), zero_based=False)
    dump_svmlight_file(medium_x, medium_y, str(tmp_path / "train/2"), zero_based=False)
    dump_svmlight_file(valid_x, valid_y, str(tmp_path / "valid"), zero_based=False)

    params = PARAMS | {"monotone_constraints": "(0,1,-1)", "interaction_constraints": "[[1,2,3],[0,4,5,6]]"}
    evals = [(Dataset(tmp_path / "valid"), "valid")]
    result = daskgbm.train(trio, params | CPU, Dataset(tmp_path / "train"), 5, evals=evals, tier=tier)

    def to_one_based(matrix):
        return scipy.sparse.csr_matrix((matrix.data, matrix.indices + 1, matrix.indptr), (matrix.shape[0], 41))

    train_x = scipy.sparse.vstack([to_one_based(narrow_x), to_one_based(medium_x)])
    train = xgboost.DMatrix(train_x, np.append(narrow_y, medium_y))
    valid = xgboost.DMatrix(to_one_based(valid_x), valid_y)
    expected = xgboost.train(params, train, 5).predict(valid)
    assert result.booster.num_features() == 41
    np.testing.assert_allclose(result.booster.predict(valid), expected, atol=1e-5)
    assert result.history["valid"]["rmse"][-1] == pytest.approx(np.mean((expected - valid_y) ** 2) ** 0.5, rel=1e-5)


@pytest.mark.slow
def test_a_wide_table_stays_sparse_and_its_metric_is_right_with_a_small_survey_sample(client, tmp_path):
    x, y = make_sparse_table(3000, 30, seed=0)
    x = scipy.sparse.csr_matrix((x.data, x.indices * 100_000, x.indptr), (3000, 3_000_000))
    data = Dataset(x, label=y)

    def set_sample_bytes(size):
        import daskgbm.survey.sample

        daskgbm.survey.sample.SAMPLE_BYTES = size

    client.run(set_sample_bytes, 20_000)
    try:
        result = daskgbm.train(client, PARAMS | CPU, data, 4, evals=[(data, "train")])
    finally:
        client.run(set_sample_bytes, daskgbm.survey.sample.SAMPLE_BYTES)

    expected_rmse = np.mean((result.booster.inplace_predict(x) - y) ** 2) ** 0.5
    assert result.history["train"]["rmse"][-1] == pytest.approx(expected_rmse, rel=1e-5)
    assert expected_rmse < 0.8 * y.std()


def test_a_query_file_gives_the_model_that_qids_give(trio, tmp_path):
    x, y = make_sparse_table(1200, 12, seed=0)
    y = y.clip(0, 3).round()
    sizes = [1, 2, 397, *[40] * 20]
    dump_svmlight_file(x, y, str(tmp_path / "plain"))
    (tmp_path / "plain.query").write_text("\n".join(map(str, sizes)))
    dump_svmlight_file(x, y, str(tmp_path / "with_qids"), query_id=np.repeat(np.arange(len(sizes)), sizes))
    params = {"objective": "rank:ndcg", "max_depth": 3, "min_child_weight": 0.5}
    expected = xgboost.train(params, xgboost.DMatrix(x, y, group=sizes), 3).inplace_predict(x)

    for name in ("plain", "with_qids"):
        result = daskgbm.train(trio, params | CPU, Dataset(tmp_path / name), 3)
        np.testing.assert_allclose(result.booster.inplace_predict(x), expected, atol=1e-5)
        scored = daskgbm.predict(trio, result, Dataset(tmp_path / name), keep=["qid", "label"]).compute()
        assert scored.groupby("qid").size().tolist() == sizes
        assert scored.label.tolist() == y.tolist()
        np.testing.assert_allclose(scored.prediction, expected, atol=1e-5)

    (tmp_path / "plain.query").write_text("5\n")
    with pytest.raises(InputError, match=r"plain.query have 5 rows, but \S+ has 1,200"):
        daskgbm.train(trio, params | CPU, Dataset(tmp_path / "plain"), 3)


def test_the_plan_notes_an_eval_set_far_above_the_training_range(client, tmp_path):
    (tmp_path / "a.libsvm").write_text("1 0:1 1:1\n0 1:2\n" * 20)
    (tmp_path / "b.libsvm").write_text("1 0:21 1:1\n")
    plan = daskgbm.plan(client, CPU, Dataset(tmp_path / "a.libsvm"), evals=[(Dataset(tmp_path / "b.libsvm"), "b")])
    assert "far above the training range in '0'" in str(plan)
