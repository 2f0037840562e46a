"""Bundled one-hots, sparse flags and filled gaps must give plain XGBoost's model over the user's own columns."""

import itertools
import json
import zipfile
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import root_mean_squared_error

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.data.core.kinds import Kind
from daskgbm.data.roles import training_roles
from daskgbm.devices.cpu import Device
from daskgbm.encoding.layout import Feature, Layout
from daskgbm.encoding.packing import Column, ColumnEncoding, Packing
from daskgbm.streaming.loader import BatchLoader, DatasetShard
from daskgbm.streaming.matrix import placeholder_is_safe
from daskgbm.survey.one_hot import OneHotDetector, pack_bits
from tests.helpers import CPU, assert_same_predictions, features, plain, source_of, write

# Large leaves: in a small one, two different splits may part the training rows alike.
PARAMS = {"max_depth": 4, "min_child_weight": 40}
BUNDLED = "45 one-hot columns train as 3 bundles."


def one_hot(rows=4000, seed=0, dtype=bool, **options):
    """Two numbers and three variables of 5, 10 and 30 levels, in columns whose names tell nothing."""
    random = np.random.default_rng(seed)
    codes = pd.DataFrame({levels: random.integers(0, levels, rows) for levels in (5, 10, 30)})
    flags = pd.get_dummies(codes, columns=list(codes), dtype=dtype, **options)
    frame = flags.set_axis([f"c{i}" for i in range(flags.shape[1])], axis=1)
    frame.insert(0, "a", random.normal(size=rows))
    frame.insert(8, "b", random.normal(size=rows))
    return frame.assign(y=frame.a * (codes[5] == 1) + 2 * np.sin(codes).sum(axis=1) + random.normal(size=rows))


def wild(frame):
    """Rows that are not one-hot at all, with gaps everywhere."""
    random, rows = np.random.default_rng(1), features(frame)
    numeric = rows.select_dtypes(exclude="category").astype(float).apply(random.permutation)
    return rows.assign(**numeric.mask(random.random(numeric.shape) < 0.1))


def check(client, tmp_path, frame, params=PARAMS, valid=None, **options):
    """Returns the plan's notes."""
    data = Dataset(write(frame, tmp_path / "t", 3), label="y")
    valid = frame if valid is None else valid
    evals = [(Dataset(write(valid, tmp_path / "v")), "valid")]
    result = daskgbm.train(client, params | CPU, data, 6, evals=evals, **options)
    booster, expected = xgboost.Booster(model_file=result.booster.save_raw()), plain(params, frame, 6)
    assert booster.feature_names == expected.feature_names
    for rows in (features(frame), features(valid), wild(frame)):
        assert_same_predictions(booster, expected, rows)
    rows = xgboost.DMatrix(wild(frame)[:200], enable_categorical=True)
    contributions = (model.predict(rows, pred_contribs=True) for model in (booster, expected))
    np.testing.assert_allclose(*contributions, atol=1e-4)
    if "num_class" not in params:
        true = root_mean_squared_error(valid.y, booster.inplace_predict(features(valid)))
        assert result.history["valid"]["rmse"][-1] == pytest.approx(true, rel=1e-5)
    return " ".join(result.plan.notes)


@pytest.mark.parametrize(("dtype", "tier"), [(bool, "memory"), (bool, "disk"), ("uint8", "memory"), (float, "disk")])
def test_one_hot_columns_are_bundled_and_give_the_plain_model(client, tmp_path, dtype, tier):
    assert check(client, tmp_path, one_hot(dtype=dtype), valid=one_hot(seed=1), tier=tier) == BUNDLED


def test_columns_in_any_order_and_constant_ones(client, tmp_path):
    frame = one_hot().assign(never=False, always=1, nothing=np.nan).sample(frac=1, axis=1, random_state=0)
    assert check(client, tmp_path, frame) == BUNDLED


@pytest.mark.parametrize(
    "more",
    [
        {"objective": "multi:softprob", "num_class": 3},
        {"monotone_constraints": {"b": -1}},
        {"num_parallel_tree": 2, "booster": "dart"},
        {"grow_policy": "lossguide", "max_leaves": 9},
    ],
)
def test_parameters_that_keep_their_meaning_under_bundles(client, tmp_path, more):
    frame = one_hot()
    if "num_class" in more:
        frame["y"] = np.digitize(frame.y, [-1, 1])
    assert check(client, tmp_path, frame, PARAMS | more) == BUNDLED


def test_a_constrained_flag_keeps_its_column(client, tmp_path):
    notes = check(client, tmp_path, one_hot(), PARAMS | {"monotone_constraints": {"c1": -1, "b": 1}})
    assert "40 one-hot columns train as 2 bundles" in notes
    assert "not bundled: one has a monotone constraint" in notes


def test_interaction_constraints_prevent_bundles(client, tmp_path):
    notes = check(client, tmp_path, one_hot(), PARAMS | {"interaction_constraints": [["a", "c1"], ["c2", "c7"]]})
    assert "not bundled: interaction_constraints counts each column" in notes


def test_column_sampling_draws_among_the_users_columns(client, tmp_path):
    """The answer comes from the same table with 2 for true, which has no flags."""
    frame = one_hot(dtype=float)
    doubled = frame.assign(**2 * frame.drop(columns=["a", "b", "y"]))
    params = PARAMS | CPU | {"colsample_bytree": 0.5, "colsample_bylevel": 0.7}
    packed, unpacked = (
        daskgbm.train(client, params, Dataset(write(rows, tmp_path), label="y"), 6) for rows in (frame, doubled)
    )
    assert "not bundled: colsample_bytree counts each column" in str(packed.plan)
    assert "Only the true values of 45 columns" in str(packed.plan)
    assert not unpacked.plan.notes
    expected = unpacked.booster.inplace_predict(features(doubled))
    np.testing.assert_allclose(packed.booster.inplace_predict(features(frame)), expected, atol=1e-5)


@pytest.mark.parametrize("more", [{"max_cat_to_onehot": 4}, {}])
def test_a_real_category_is_split_as_without_bundles(client, tmp_path, more):
    """The default differs between XGBoost's versions."""
    frame = one_hot()
    codes = np.random.default_rng(2).integers(0, 12, len(frame))
    frame = frame.assign(shop=[f"s{code}" for code in codes], y=frame.y + 3 * np.cos(codes))
    notes = check(client, tmp_path, frame, PARAMS | more)
    assert "train as" in notes
    assert "a categorical feature with 12 levels" in notes or not more


def test_rare_flags_that_are_not_one_hot_are_stored_sparsely(client, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((4000, 60)) < 0.05).add_prefix("f")
    frame = frame.assign(a=random.normal(size=4000), y=frame @ random.normal(size=60) + random.normal(size=4000) / 9)
    assert check(client, tmp_path, frame) == "Only the true values of 60 columns are stored."


def test_a_dropped_first_level_gets_no_split_of_its_own(client, tmp_path):
    assert "train as" not in check(client, tmp_path, one_hot(drop_first=True))


@pytest.mark.parametrize("where", ["training", "eval"])
@pytest.mark.parametrize("fault", ["two set", "none set", "null", "a two"])
def test_one_row_that_is_not_one_hot(client, tmp_path, where, fault):
    frame, valid = one_hot(dtype=float), one_hot(seed=1, dtype=float)[:50].copy()
    broken = frame if where == "training" else valid
    values = {"two set": [1, 1, 0, 0, 0], "none set": [0] * 5, "null": [np.nan, 1, 0, 0, 0], "a two": [0, 2, 0, 0, 0]}
    broken.loc[len(broken) - 1, [f"c{i}" for i in range(5)]] = values[fault]
    notes = check(client, tmp_path, frame, valid=valid)
    assert ("3 bundles" if (where, fault) == ("eval", "none set") else "2 bundles") in notes


def test_a_file_that_stops_being_one_hot_after_the_survey_is_noticed(tmp_path):
    source = source_of(write(pd.DataFrame({"p": [True, False], "q": [True, True], "y": 1}), tmp_path), label="y")
    layout = Layout((Feature("p", Kind.BOOLEAN), Feature("q", Kind.BOOLEAN)), "y")
    packing = Packing(layout, (Column(ColumnEncoding.BUNDLE, (0, 1)),))
    with pytest.raises(InputError, match="changed while it was being read"):
        list(BatchLoader(DatasetShard(0, source, training_roles(source)), 2, packing, 10, Device(), None))


def test_a_bundle_of_hundreds(client, tmp_path):
    codes = np.arange(6000) % 300
    frame = pd.get_dummies(codes).add_prefix("c").assign(y=np.random.default_rng(0).normal(size=300)[codes])
    assert check(client, tmp_path, frame, {"max_depth": 6}) == "300 one-hot columns train as 1 bundle."


def gappy(seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(4000, 20)).clip(-3, 3)).add_prefix("x")
    frame["x1"], frame["x2"], frame["x3"] = frame.x1.round(), frame.x2 > 0, 7.0
    gaps = random.random((4000, 4)) < 0.15
    y = np.sin(2 * frame.x0) + frame.x1 * frame.x2 + gaps @ [-2, 3, -1, 1] * np.sign(frame.x9)
    frame = frame.astype({"x2": "boolean"})
    frame.iloc[:, :4] = frame.iloc[:, :4].mask(gaps)
    return frame.assign(y=y + random.normal(size=4000))


@pytest.mark.parametrize("more", [{}, {"max_bin": 16}, {"monotone_constraints": {"x9": 1}}])
def test_a_few_columns_with_gaps_leave_the_matrix_dense(client, tmp_path, more):
    valid = gappy(1)
    valid.loc[::5, "x9"] = np.nan
    assert "keeps the matrix dense" in check(client, tmp_path, gappy(0), PARAMS | more, valid)


def test_gaps_in_a_table_larger_than_the_sample_take_two_columns_each(client, tmp_path, monkeypatch):
    monkeypatch.setattr("daskgbm.survey.sample.SAMPLE_BYTES", 100_000)
    frame = gappy(0).assign(shop=list("abcde") * 800)
    frame.iloc[:, 4:20] = frame.iloc[:, 4:20].mask(np.random.default_rng(3).random((4000, 16)) < 0.1)
    data = Dataset(write(frame, tmp_path / "t"), label="y")
    result = daskgbm.train(client, CPU, data, 6, evals=[(data, "train")], out=tmp_path / "run")
    with zipfile.ZipFile(min((tmp_path / "run/checkpoints").iterdir())) as checkpoint:
        ways = Counter(column["way"] for column in json.loads(checkpoint.read("survey.json"))["packing"]["columns"])
    assert ways == {"filled": 20, "mirrored": 19, "plain": 1}
    true = root_mean_squared_error(frame.y, result.booster.inplace_predict(features(frame)))
    assert result.history["train"]["rmse"][-1] == pytest.approx(true, rel=1e-5)


def test_eval_values_far_above_the_range_of_a_column_with_gaps(client, tmp_path):
    frame, valid = (rows.assign(y=rows.y + 10 * rows.x0.isna()) for rows in (gappy(0), gappy(1)))
    valid["x0"] *= 5
    assert "keeps the matrix dense" in check(client, tmp_path, frame, valid=valid)
    evals, unpacked = [(Dataset(tmp_path / "v"), "valid")], CPU | {"colsample_bytree": 0.5}
    plan = daskgbm.plan(client, unpacked, Dataset(tmp_path / "t", label="y"), evals=evals)
    assert "far above the training range in 'x0'" in str(plan)


def test_a_constrained_column_keeps_its_gaps(client, tmp_path):
    assert check(client, tmp_path, gappy(0), PARAMS | {"monotone_constraints": {"x0": 1}}) == ""


def test_a_packed_run_resumes(client, tmp_path):
    frame = one_hot()
    frame.loc[::9, "a"] = np.nan
    frame[[f"n{i}" for i in range(6)]] = np.random.default_rng(5).normal(size=(len(frame), 6))
    data = Dataset(write(frame, tmp_path / "t"), label="y")
    for rounds in (2, 6):
        result = daskgbm.train(client, PARAMS | CPU, data, rounds, out=tmp_path / "run")
    assert len(json.loads((tmp_path / "run/run.json").read_text())["plan"]["notes"]) == 2
    assert_same_predictions(result.booster, plain(PARAMS, frame, 6), wild(frame))


@pytest.mark.parametrize("tier", ["memory", "disk"])
def test_this_xgboost_needs_the_values_of_a_dense_table_only_once(tmp_path, tier):
    assert placeholder_is_safe(tier, tmp_path)


@given(st.integers(0, 2**32), st.lists(st.integers(1, 1500), min_size=1, max_size=5))
def test_exclusive_pairs_are_exact_however_the_rows_are_dealt(seed, lengths):
    random, names = np.random.default_rng(seed), list("abcdefghijkl")
    values = random.random((12, sum(lengths))) < random.choice([0, 0.002, 0.02, 0.5], (12, 1))
    values[:4] = random.integers(0, 4, sum(lengths)) == np.arange(4)[:, None]
    columns = [pa.chunked_array([column]) for column in values]
    first, second = OneHotDetector.among(names), OneHotDetector.among(names)
    for start, stop in itertools.pairwise(np.cumsum([0, *lengths])):
        found = {name: pack_bits(column[start:stop]) for name, column in zip(names, columns, strict=True)}
        (first if random.random() < 0.6 else second).add(found)
    first.merge(second)
    together = values.astype(int) @ values.T
    np.testing.assert_array_equal(first.mutually_exclusive(names), (together == 0) & ~np.eye(12, dtype=bool))
    assert list(first.trues.values()) == together.diagonal().tolist()
    for group in first.groups(sum(lengths), names):
        assert (values[[names.index(name) for name in group]].sum(axis=0) == 1).all()
