"""Packed columns must give the model that plain XGBoost trains on the user's own columns.

A packing bundles one-hot columns, stores only the true values of flags, or fills in missing values.
"""

import json
import zipfile
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import root_mean_squared_error

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.data.core.kinds import Kind
from daskgbm.data.roles import training_roles
from daskgbm.devices.cpu import Device
from daskgbm.encoding.layout import Feature, Layout
from daskgbm.encoding.packing import Column, ColumnEncoding, Packing
from daskgbm.streaming.loader import BatchLoader, DatasetShard
from tests.helpers import CPU, assert_same_predictions, open_source, train_plain, write_parquet, xgboost_features

# The leaves are large, because in a small leaf two different splits may divide the training rows in the same way.
PARAMS = {"max_depth": 4, "min_child_weight": 40}
ROUNDS = 6
ROWS = 4000
BUNDLED = "45 one-hot columns train as 3 bundles."
INVALID_ONE_HOT_ROWS = {
    "two set": [1, 1, 0, 0, 0],
    "none set": [0, 0, 0, 0, 0],
    "null": [np.nan, 1, 0, 0, 0],
    "a two": [0, 2, 0, 0, 0],
}


def make_one_hot_frame(seed=0, dtype=bool, **dummy_options):
    """Return two numeric columns, and three one-hot variables of 5, 10 and 30 categories.

    The one-hot columns are named ``c0``, ``c1`` and so on, so that their names do not reveal the variables.
    """
    random = np.random.default_rng(seed)
    codes = pd.DataFrame({categories: random.integers(0, categories, ROWS) for categories in (5, 10, 30)})
    flags = pd.get_dummies(codes, columns=list(codes), dtype=dtype, **dummy_options)
    frame = flags.set_axis([f"c{i}" for i in range(flags.shape[1])], axis=1)
    frame.insert(0, "a", random.normal(size=ROWS))
    frame.insert(8, "b", random.normal(size=ROWS))
    return frame.assign(y=frame.a * (codes[5] == 1) + 2 * np.sin(codes).sum(axis=1) + random.normal(size=ROWS))


def make_frame_with_missing(seed=0):
    """Return 20 columns, of which the first four have missing values that affect the label.

    Those four are continuous, rounded, boolean and constant.
    """
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(ROWS, 20)).clip(-3, 3)).add_prefix("x")
    frame = frame.assign(x1=frame.x1.round(), x2=frame.x2 > 0, x3=7.0)
    is_missing = random.random((ROWS, 4)) < 0.15
    signal = np.sin(2 * frame.x0) + frame.x1 * frame.x2 + is_missing @ [-2, 3, -1, 1] * np.sign(frame.x9)

    frame = frame.astype({"x2": "boolean"})
    frame.iloc[:, :4] = frame.iloc[:, :4].mask(is_missing)
    return frame.assign(y=signal + random.normal(size=ROWS))


def scramble_features(frame):
    """Return rows that break the packing's assumptions: they are not one-hot, and any number may be missing."""
    random = np.random.default_rng(1)
    rows = xgboost_features(frame)
    numeric = rows.select_dtypes(exclude="category").astype(float).apply(random.permutation)
    return rows.assign(**numeric.mask(random.random(numeric.shape) < 0.1))


def train_and_compare(client, tmp_path, frame, params=PARAMS, valid=None, **options):
    """Train, assert that the saved model behaves like plain XGBoost's, and return the plan's notes as one text."""
    if valid is None:
        valid = frame
    data = Dataset(write_parquet(frame, tmp_path / "train", 3), label="y")
    evals = [(Dataset(write_parquet(valid, tmp_path / "valid")), "valid")]
    result = daskgbm.train(client, params | CPU, data, ROUNDS, evals=evals, **options)
    booster = xgboost.Booster(model_file=result.booster.save_raw())
    expected = train_plain(params, frame, ROUNDS)

    assert booster.feature_names == expected.feature_names
    scrambled = scramble_features(frame)
    for rows in (xgboost_features(frame), xgboost_features(valid), scrambled):
        assert_same_predictions(booster, expected, rows)

    matrix = xgboost.DMatrix(scrambled[:200], enable_categorical=True)
    contributions = booster.predict(matrix, pred_contribs=True)
    np.testing.assert_allclose(contributions, expected.predict(matrix, pred_contribs=True), atol=1e-4)

    if "num_class" not in params:
        expected_rmse = root_mean_squared_error(valid.y, booster.inplace_predict(xgboost_features(valid)))
        assert result.history["valid"]["rmse"][-1] == pytest.approx(expected_rmse, rel=1e-5)
    return " ".join(result.plan.notes)


# One-hot columns and other flags


@pytest.mark.parametrize(("dtype", "tier"), [(bool, "memory"), (bool, "disk"), ("uint8", "memory"), (float, "disk")])
def test_one_hot_columns_are_bundled_and_give_the_plain_model(client, tmp_path, dtype, tier):
    frame = make_one_hot_frame(dtype=dtype)
    assert train_and_compare(client, tmp_path, frame, valid=make_one_hot_frame(seed=1), tier=tier) == BUNDLED


def test_bundles_are_found_among_shuffled_and_constant_columns(client, tmp_path):
    frame = make_one_hot_frame().assign(never=False, always=1, nothing=np.nan).sample(frac=1, axis=1, random_state=0)
    assert train_and_compare(client, tmp_path, frame) == BUNDLED


@pytest.mark.parametrize(
    "extra_params",
    [
        {"objective": "multi:softprob", "num_class": 3},
        {"monotone_constraints": {"b": -1}},
        {"num_parallel_tree": 2, "booster": "dart"},
        {"grow_policy": "lossguide", "max_leaves": 9},
    ],
)
@pytest.mark.slow
def test_compatible_parameters_do_not_prevent_bundles(client, tmp_path, extra_params):
    frame = make_one_hot_frame()
    if "num_class" in extra_params:
        frame["y"] = np.digitize(frame.y, [-1, 1])
    assert train_and_compare(client, tmp_path, frame, PARAMS | extra_params) == BUNDLED


def test_a_monotone_constraint_on_a_flag_prevents_only_its_own_bundle(client, tmp_path):
    params = PARAMS | {"monotone_constraints": {"c1": -1, "b": 1}}
    notes = train_and_compare(client, tmp_path, make_one_hot_frame(), params)
    assert "40 one-hot columns train as 2 bundles" in notes
    assert "not bundled: one has a monotone constraint" in notes


def test_interaction_constraints_prevent_bundles(client, tmp_path):
    params = PARAMS | {"interaction_constraints": [["a", "c1"], ["c2", "c7"]]}
    notes = train_and_compare(client, tmp_path, make_one_hot_frame(), params)
    assert "not bundled: interaction_constraints counts each column" in notes


def test_column_sampling_draws_among_the_users_columns(client, tmp_path):
    """The expected model is trained on the same table with 2 for true, which has no flags to pack."""
    frame = make_one_hot_frame(dtype=float)
    doubled = frame.assign(**2 * frame.drop(columns=["a", "b", "y"]))
    params = PARAMS | CPU | {"colsample_bytree": 0.5, "colsample_bylevel": 0.7}
    packed = daskgbm.train(client, params, Dataset(write_parquet(frame, tmp_path), label="y"), ROUNDS)
    unpacked = daskgbm.train(client, params, Dataset(write_parquet(doubled, tmp_path), label="y"), ROUNDS)

    assert "not bundled: colsample_bytree counts each column" in str(packed.plan)
    assert "Only the true values of 45 columns" in str(packed.plan)
    assert not unpacked.plan.notes
    expected = unpacked.booster.inplace_predict(xgboost_features(doubled))
    np.testing.assert_allclose(packed.booster.inplace_predict(xgboost_features(frame)), expected, atol=1e-5)


@pytest.mark.parametrize("extra_params", [{"max_cat_to_onehot": 4}, {}])
def test_bundles_do_not_change_how_a_categorical_feature_is_split(client, tmp_path, extra_params):
    """The default of ``max_cat_to_onehot`` differs between XGBoost's versions, so the default's note is not checked."""
    frame = make_one_hot_frame()
    codes = np.random.default_rng(2).integers(0, 12, len(frame))
    frame = frame.assign(shop=[f"s{code}" for code in codes], y=frame.y + 3 * np.cos(codes))
    notes = train_and_compare(client, tmp_path, frame, PARAMS | extra_params)
    assert "train as" in notes
    if extra_params:
        assert "a categorical feature with 12 categories" in notes


def test_rare_flags_that_are_not_one_hot_are_stored_sparsely(client, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((ROWS, 60)) < 0.05).add_prefix("f")
    frame = frame.assign(a=random.normal(size=ROWS), y=frame @ random.normal(size=60) + random.normal(size=ROWS) / 9)
    assert train_and_compare(client, tmp_path, frame) == "Only the true values of 60 columns are stored."


def test_one_hot_columns_without_their_first_category_are_not_bundled(client, tmp_path):
    assert "train as" not in train_and_compare(client, tmp_path, make_one_hot_frame(drop_first=True))


@pytest.mark.parametrize("dataset", ["training", "eval"])
@pytest.mark.parametrize("fault", INVALID_ONE_HOT_ROWS)
@pytest.mark.slow
def test_one_row_that_is_not_one_hot_prevents_its_bundle(client, tmp_path, dataset, fault):
    frame = make_one_hot_frame(dtype=float)
    valid = make_one_hot_frame(seed=1, dtype=float)[:50].copy()
    broken = frame if dataset == "training" else valid
    broken.loc[len(broken) - 1, [f"c{i}" for i in range(5)]] = INVALID_ONE_HOT_ROWS[fault]

    # A bundle has a code for an eval row that sets none of its columns.
    expected_note = "3 bundles" if (dataset, fault) == ("eval", "none set") else "2 bundles"
    assert expected_note in train_and_compare(client, tmp_path, frame, valid=valid)


def test_a_file_that_stops_being_one_hot_after_the_survey_is_refused(tmp_path):
    source = open_source(
        write_parquet(pd.DataFrame({"p": [True, False], "q": [True, True], "y": 1}), tmp_path), label="y"
    )
    layout = Layout((Feature("p", Kind.BOOLEAN), Feature("q", Kind.BOOLEAN)), "y")
    packing = Packing(layout, (Column(ColumnEncoding.BUNDLE, (0, 1)),))
    with pytest.raises(InputError, match="changed while it was being read"):
        list(BatchLoader(DatasetShard(0, source, training_roles(source)), 2, packing, 10, Device(), None))


@pytest.mark.slow
def test_a_bundle_may_have_more_columns_than_a_byte_has_codes(client, tmp_path):
    codes = np.arange(6000) % 300
    frame = pd.get_dummies(codes).add_prefix("c").assign(y=np.random.default_rng(0).normal(size=300)[codes])
    assert train_and_compare(client, tmp_path, frame, {"max_depth": 6}) == "300 one-hot columns train as 1 bundle."


# Missing values


@pytest.mark.parametrize("extra_params", [{}, {"max_bin": 16}, {"monotone_constraints": {"x9": 1}}])
@pytest.mark.slow
def test_a_few_columns_with_missing_values_leave_the_matrix_dense(client, tmp_path, extra_params):
    valid = make_frame_with_missing(seed=1)
    valid.loc[::5, "x9"] = np.nan
    notes = train_and_compare(client, tmp_path, make_frame_with_missing(), PARAMS | extra_params, valid)
    assert "keeps the matrix dense" in notes


def test_a_column_with_missing_values_becomes_two_if_the_table_exceeds_the_sample(client, tmp_path, monkeypatch):
    monkeypatch.setattr("daskgbm.survey.sample.SAMPLE_BYTES", 100_000)
    frame = make_frame_with_missing().assign(shop=list("abcde") * 800)
    frame.iloc[:, 4:20] = frame.iloc[:, 4:20].mask(np.random.default_rng(3).random((ROWS, 16)) < 0.1)
    data = Dataset(write_parquet(frame, tmp_path / "train"), label="y")
    result = daskgbm.train(client, CPU, data, ROUNDS, evals=[(data, "train")], out=tmp_path / "run")

    with zipfile.ZipFile(min((tmp_path / "run/checkpoints").iterdir())) as checkpoint:
        packed_columns = json.loads(checkpoint.read("survey.json"))["packing"]["columns"]
    assert Counter(column["way"] for column in packed_columns) == {"filled": 20, "mirrored": 19, "plain": 1}

    expected_rmse = root_mean_squared_error(frame.y, result.booster.inplace_predict(xgboost_features(frame)))
    assert result.history["train"]["rmse"][-1] == pytest.approx(expected_rmse, rel=1e-5)


def test_eval_values_far_above_a_column_with_missing_values_are_handled_or_reported(client, tmp_path):
    frame = make_frame_with_missing()
    valid = make_frame_with_missing(seed=1)
    for rows in (frame, valid):
        rows["y"] += 10 * rows.x0.isna()
    valid["x0"] *= 5
    assert "keeps the matrix dense" in train_and_compare(client, tmp_path, frame, valid=valid)

    # Column sampling prevents the packing of missing values, and the plan then warns about the eval set.
    params = CPU | {"colsample_bytree": 0.5}
    evals = [(Dataset(tmp_path / "valid"), "valid")]
    plan = daskgbm.plan(client, params, Dataset(tmp_path / "train", label="y"), evals=evals)
    assert "far above the training range in 'x0'" in str(plan)


def test_a_column_with_a_monotone_constraint_keeps_its_missing_values(client, tmp_path):
    params = PARAMS | {"monotone_constraints": {"x0": 1}}
    assert train_and_compare(client, tmp_path, make_frame_with_missing(), params) == ""


def test_a_run_with_bundles_and_filled_columns_resumes(client, tmp_path):
    frame = make_one_hot_frame()
    frame.loc[::9, "a"] = np.nan
    frame[[f"n{i}" for i in range(6)]] = np.random.default_rng(5).normal(size=(len(frame), 6))
    data = Dataset(write_parquet(frame, tmp_path / "train"), label="y")
    for rounds in (2, ROUNDS):
        result = daskgbm.train(client, PARAMS | CPU, data, rounds, out=tmp_path / "run")

    stored_plan = json.loads((tmp_path / "run/run.json").read_text())["plan"]
    assert len(stored_plan["notes"]) == 2
    assert_same_predictions(result.booster, train_plain(PARAMS, frame, ROUNDS), scramble_features(frame))
