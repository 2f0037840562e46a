import gzip

import numpy as np
import pytest
import scipy.sparse
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.data.core.kinds import ENTRIES
from tests.helpers import CPU, read, source_of

PARAMS = {"max_depth": 4, "min_child_weight": 10}
VALUES = st.floats(-1e6, 1e6, width=32)
ROWS = st.lists(st.tuples(st.integers(-3, 3), st.dictionaries(st.integers(0, 10**6), VALUES, max_size=8)), min_size=1)


@settings(max_examples=60)
@given(
    ROWS,
    st.sampled_from(["\n", "\r\n", " \n\n", " # a: comment\n"]),
    st.sampled_from(" \t"),
    st.booleans(),
    st.booleans(),
)
def test_every_row_is_read_once_however_the_file_is_written_and_cut(tmp_path_factory, rows, end, space, qid, packed):
    rows = rows * 20
    lines = (
        space.join([f"{label:+}", *[f"qid:{number // 3}"] * qid, *(f"{i}:{value!r}" for i, value in entries.items())])
        for number, (label, entries) in enumerate(rows)
    )
    text = ("\ufeff# title\n" + end.join(lines)).encode()
    path = tmp_path_factory.mktemp("libsvm") / ("t.gz" if packed else "t")
    path.write_bytes(gzip.compress(text) if packed else text)
    table = read(source_of(path, format="libsvm"), shares=5)
    assert table["label"].to_pylist() == [label for label, _ in rows]
    found = [[(entry["index"], entry["value"]) for entry in row] for row in table[ENTRIES].to_pylist()]
    assert found == [sorted(entries.items()) for _, entries in rows]
    assert not qid or table["qid"].to_pylist() == [str(number // 3) for number in range(len(rows))]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 3:x", "the value 'x', which is no number"),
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
    (path := tmp_path / "t.txt").write_text("# title\n" + "0 1:1 5:2\n\n" * 600 + f"{row}\n" + "0 1:1\n" * 100)
    with pytest.raises(InputError, match=f"Line 1,202 of {path} has .*{message}|Line 1,202 of {path} has {message}"):
        read(source_of(path), shares=7)


@pytest.mark.parametrize(("name", "row"), [("t.tsv", "1\t12:30"), ("t.txt", "1,3.5,2020-01-01 12:30")])
def test_a_time_of_day_is_no_entry(tmp_path, name, row):
    (tmp_path / name).write_text(f"{row}\n" * 20)
    assert source_of(tmp_path).stored_columns[:2] == ["0", "1"]


def table(rows, width, seed):
    x = scipy.sparse.random(rows, width, 0.2, "csr", np.float32, np.random.default_rng(seed))
    return x, (x[:, :6].sum(axis=1).A1 + np.random.default_rng(seed).normal(size=rows) / 4).astype(np.float32)


@pytest.mark.parametrize("tier", ["memory", "disk"])
def test_files_of_several_widths_give_one_model_with_the_indices_as_written(trio, tmp_path, tier):
    (x, y), (narrow, more), (wide, labels) = table(900, 20, 0), table(600, 12, 1), table(300, 40, 2)
    (tmp_path / "train").mkdir()
    for name, own in (("train/1", (narrow, more)), ("train/2", (x, y)), ("valid", (wide, labels))):
        dump_svmlight_file(*own, str(tmp_path / name), zero_based=False)
    params = PARAMS | {"monotone_constraints": "(0,1,-1)", "interaction_constraints": "[[1,2,3],[0,4,5,6]]"}
    evals = [(Dataset(tmp_path / "valid"), "valid")]
    result = daskgbm.train(trio, params | CPU, Dataset(tmp_path / "train"), 5, evals=evals, tier=tier)

    def shifted(own):
        return scipy.sparse.csr_matrix((own.data, own.indices + 1, own.indptr), (own.shape[0], 41))

    train = xgboost.DMatrix(scipy.sparse.vstack([shifted(narrow), shifted(x)]), np.append(more, y))
    valid = xgboost.DMatrix(shifted(wide), labels)
    expected = xgboost.train(params, train, 5).predict(valid)
    assert result.booster.num_features() == 41
    np.testing.assert_allclose(result.booster.predict(valid), expected, atol=1e-5)
    assert result.history["valid"]["rmse"][-1] == pytest.approx(np.mean((expected - labels) ** 2) ** 0.5, rel=1e-5)


def test_a_wide_table_stays_sparse_and_beyond_the_sample_its_metric_is_true(client, tmp_path):
    x, y = table(3000, 30, 0)
    x = scipy.sparse.csr_matrix((x.data, x.indices * 100_000, x.indptr), (3000, 3_000_000))
    data = Dataset(x, label=y)

    def shrink(size):
        import daskgbm.survey.sample

        daskgbm.survey.sample.SAMPLE_BYTES = size

    client.run(shrink, 20_000)
    try:
        result = daskgbm.train(client, PARAMS | CPU, data, 4, evals=[(data, "train")])
    finally:
        client.run(shrink, daskgbm.survey.sample.SAMPLE_BYTES)
    true = np.mean((result.booster.inplace_predict(x) - y) ** 2) ** 0.5
    assert result.history["train"]["rmse"][-1] == pytest.approx(true, rel=1e-5)
    assert true < 0.8 * y.std()


def test_a_query_file_gives_the_model_that_qids_give(trio, tmp_path):
    x, y = table(1200, 12, 0)
    sizes, y = [1, 2, 397, *[40] * 20], y.clip(0, 3).round()
    dump_svmlight_file(x, y, str(tmp_path / "plain"))
    (tmp_path / "plain.query").write_text("\n".join(map(str, sizes)))
    dump_svmlight_file(x, y, str(tmp_path / "marked"), query_id=np.repeat(np.arange(len(sizes)), sizes))
    params = {"objective": "rank:ndcg", "max_depth": 3, "min_child_weight": 0.5}
    expected = xgboost.train(params, xgboost.DMatrix(x, y, group=sizes), 3).inplace_predict(x)
    for name in ("plain", "marked"):
        result = daskgbm.train(trio, params | CPU, Dataset(tmp_path / name), 3)
        np.testing.assert_allclose(result.booster.inplace_predict(x), expected, atol=1e-5)
        found = daskgbm.predict(trio, result, Dataset(tmp_path / name), keep=["qid", "label"]).compute()
        assert (found.groupby("qid").size().tolist(), found.label.tolist()) == (sizes, y.tolist())
        np.testing.assert_allclose(found.prediction, expected, atol=1e-5)
    (tmp_path / "plain.query").write_text("5\n")
    with pytest.raises(InputError, match=r"plain.query have 5 rows, but \S+ has 1,200"):
        daskgbm.train(trio, params | CPU, Dataset(tmp_path / "plain"), 3)


def test_the_plan_notes_an_eval_set_far_above_the_training_range(client, tmp_path):
    (tmp_path / "a.libsvm").write_text("1 0:1 1:1\n0 1:2\n" * 20)
    (tmp_path / "b.libsvm").write_text("1 0:21 1:1\n")
    training, other = (daskgbm.Dataset(tmp_path / name) for name in ("a.libsvm", "b.libsvm"))
    assert "far above the training range in '0'" in str(daskgbm.plan(client, CPU, training, evals=[(other, "b")]))
