"""A quantized dataset gives the model of its source byte for byte, and its history, after the source is deleted."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost

import daskgbm
from daskgbm import Dataset
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

BINARY = {"objective": "binary:logistic"}
SAMPLED = {"tier": "sampled", "resample_fraction": 0.4}
ROUNDS = 12


def make_table(rows, seed):
    """Return a table that takes every packing, and has a constant, an empty and a many-valued column."""
    random = np.random.default_rng(seed)
    frame = mixed_table(rows, seed)
    color = random.integers(0, 5, rows)
    flags = {f"color_{code}": color == code for code in range(5)}
    few = np.where(random.random(rows) < 0.3, np.nan, random.integers(0, 6, rows))
    frame = frame.assign(**flags, few=few, constant=0, empty=np.nan, shop=random.integers(0, 300, rows).astype(str))
    return frame.assign(shop="s" + frame.shop, y=frame.y + color % 2 + np.nan_to_num(few, nan=9) / 3)


def make_eval_table():
    """Return rows that differ from training in every way that the codes have to allow for."""
    frame = make_table(500, seed=1)
    frame.loc[:50, ["a", "count"]] = np.nan
    frame.loc[51:150, ["b", "few"]] = 1e6
    frame.loc[151:200, ["b", "few"]] = -1e6
    frame.loc[201:220, "city"] = "Bern"
    frame.loc[221:260, ["constant", "empty"]] = 1
    frame.loc[261:280, [f"color_{code}" for code in range(5)]] = False
    return frame


def assert_same_result(result, expected):
    # The workers add their metrics up in another order if they share a frame's partitions differently.
    assert list(result.history) == list(expected.history)
    for name, metrics in expected.history.items():
        assert result.history[name] == {metric: pytest.approx(values, rel=1e-7) for metric, values in metrics.items()}
    assert result.booster.save_raw("json") == expected.booster.save_raw("json")
    assert result.plan.columns == expected.plan.columns


def check_runs(client, tmp_path, source, runs, **data_options):
    """Train each of ``runs`` on the source, which is then deleted, and on the quantized dataset."""
    expected = [
        daskgbm.train(client, params | CPU, source, ROUNDS, **data_options, **options) for params, options in runs
    ]
    quantized = daskgbm.quantize(client, source, tmp_path / "quantized", **data_options)
    shutil.rmtree(tmp_path / "source", ignore_errors=True)
    for (params, options), expected_result in zip(runs, expected, strict=True):
        assert_same_result(daskgbm.train(client, params | CPU, quantized, ROUNDS, **options), expected_result)
    return expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*count as missing")
def test_every_packing_and_tier(trio, tmp_path):
    source = Dataset(write_parquet(make_table(3000, seed=0), tmp_path / "source/train", 3), label="y")
    valid = Dataset(write_parquet(make_eval_table(), tmp_path / "source/valid"))
    runs = [
        ({"max_cat_to_onehot": 1000}, {}),
        ({"max_cat_to_onehot": 1000}, {"tier": "disk"}),
        ({"max_cat_to_onehot": 1000}, SAMPLED),
        ({"colsample_bytree": 0.7, "subsample": 0.8}, {}),
        ({"colsample_bytree": 0.7}, SAMPLED),
        ({"monotone_constraints": {"color_1": 1, "b": 1}}, {}),
        ({}, {"callbacks": [xgboost.callback.LearningRateScheduler([0.3] * ROUNDS)]}),
    ]
    expected = check_runs(trio, tmp_path, source, runs, evals=[(source, "train"), (valid, "valid")])
    assert "1 bundle" in " ".join(expected[0].plan.notes)


@pytest.mark.parametrize("tier_options", [{}, SAMPLED])
def test_missing_values_that_are_filled_and_rows_without_weight(client, tmp_path, tier_options):
    frame = make_table(2000, seed=0).drop(columns=["empty", "shop", "city"]).assign(w=np.arange(2000) % 4)
    frame.loc[frame.w == 0, ["b", "few"]] = 1e6
    source = Dataset(write_parquet(frame, tmp_path / "source/train"), label="y", weight="w")
    valid = Dataset(write_parquet(make_eval_table().fillna({"a": 0, "count": 0}), tmp_path / "source/valid"))
    (expected,) = check_runs(client, tmp_path, source, [({}, tier_options)], evals=[(valid, "valid")])
    assert "keeps the matrix dense" in " ".join(expected.plan.notes)


@pytest.mark.slow
def test_a_table_larger_than_the_sample_takes_one_byte_for_a_value_and_for_a_bundle(client, tmp_path):
    random = np.random.default_rng(0)
    rows = 200_000
    frame = pd.DataFrame(random.standard_normal((rows, 50), np.float32)).add_prefix("x")
    frame = frame.join(pd.get_dummies(random.integers(0, 30, rows), prefix="kind"))
    frame["y"] = frame.x0 + frame.x1 + frame.kind_3 > random.logistic(size=rows)
    frame.loc[::7, "x1"] = np.nan
    source = Dataset(write_parquet(frame, tmp_path / "source", 2), label="y")
    params = BINARY | {"max_depth": 3}
    check_runs(client, tmp_path, source, [(params, {}), (params | {"monotone_constraints": {"x1": 1}}, SAMPLED)])
    assert sum(path.stat().st_size for path in (tmp_path / "quantized").glob("*.arrows")) < 53 * rows


def test_csv_with_text_classes_null_markers_and_held_out_rows(client, tmp_path):
    frame = mixed_table()
    frame["y"] = np.array(["low", "None", "high"])[np.digitize(frame.y, [2, 4])]
    frame.loc[::50, "y"] = ""
    frame.loc[::9, "count"] = -999
    (tmp_path / "source").mkdir()
    frame.to_csv(tmp_path / "source/t.csv", index=False)
    source = Dataset(tmp_path / "source", label="y", na_values=[-999], keep_default_na=False, where="a > -2")
    multi = {"objective": "multi:softprob", "max_depth": 3}
    runs = [(multi | {"subsample": 0.5}, {"class_weight": "balanced"}), (multi, {"early_stopping_rounds": 2})]
    with pytest.warns(UserWarning, match="Leaving out"):
        check_runs(client, tmp_path, source, runs, valid_fraction=0.2)


def test_the_objective_decides_whether_the_labels_are_classes(client, tmp_path):
    frame = mixed_table(1000)
    frame["y"] = np.where(frame.y > 2, 2**24 + 1, 2**24)  # These are one number in float32.
    source = Dataset(write_parquet(frame, tmp_path / "source"), label="y")
    check_runs(client, tmp_path, source, [({}, {}), (BINARY, {"positive_class": 2**24})])


ROLES = {
    "ranking": ({"objective": "rank:ndcg"}, {"label": "grade", "qid": "query"}),
    "margins": (BINARY, {"label": "flag", "base_margin": "a", "weight": "count"}),
    "targets": ({}, {"label": ["y", "a"]}),
    "bounds": ({"objective": "survival:aft"}, {"label_lower_bound": "low", "label_upper_bound": "high"}),
    "feature weights": ({"colsample_bytree": 0.5}, {"label": "y", "feature_weights": {"b": 9}, "max_categories": 3}),
}


@pytest.mark.parametrize("case", ROLES)
def test_each_role_of_a_column(client, tmp_path, case):
    params, roles = ROLES[case]
    frame = mixed_table(1000)
    frame = frame.assign(grade=np.digitize(frame.y, [2, 4]), low=np.exp(frame.y / 3))
    frame["high"] = np.where(frame.flag, np.inf, frame.low)
    if case == "ranking":
        frame["query"] = [f"q{row // 23}" for row in range(len(frame))]
    source = Dataset(write_parquet(frame, tmp_path / "source", 2), features=["b", "city"], **roles)
    check_runs(client, tmp_path, source, [(params, {})], evals=[(source, "train")])


def test_a_sparse_matrix(cluster_of, tmp_path):
    client = cluster_of(1)  # Where Dask keeps the partitions of a matrix would change the rounding of its sums.
    random = np.random.default_rng(0)

    def make_dataset(rows, width):
        matrix = scipy.sparse.random(rows, width, density=0.3, format="csr", dtype=np.float32, random_state=random)
        matrix.data = np.round(matrix.data * 700 - 350) * (-1) ** random.integers(0, 2, matrix.nnz)
        return Dataset(matrix, label=np.asarray(matrix[:, :5].sum(axis=1)).ravel())

    runs = [({}, {}), ({}, SAMPLED)]
    check_runs(client, tmp_path, make_dataset(2000, 20), runs, evals=[(make_dataset(300, 25), "valid")])


@pytest.mark.parametrize("workers", [1, 3])
def test_any_number_of_workers_gives_the_model_of_plain_xgboost(client, cluster_of, tmp_path, workers):
    frame = mixed_table()
    quantized = daskgbm.quantize(client, Dataset(frame, label="y"), tmp_path / "quantized", max_bin=32)
    booster = daskgbm.train(cluster_of(workers), CPU, quantized, 5).booster
    assert_same_predictions(booster, train_plain({"max_bin": 32}, frame, 5), xgboost_features(frame))


def test_an_eval_set_of_raw_rows_can_be_added(client, tmp_path):
    source = Dataset(make_table(2000, seed=0), label="y")
    evals = [(Dataset(make_eval_table().assign(color_0=True)), "new")]
    quantized = daskgbm.quantize(client, source, tmp_path / "quantized", valid_where="count < 5")
    expected = daskgbm.train(client, CPU, source, 5, evals=evals, valid_where="count < 5")
    assert_same_result(daskgbm.train(client, CPU, quantized, 5, evals=evals), expected)


def test_prepare_and_the_estimators_take_a_quantized_dataset(client, tmp_path):
    from daskgbm.sklearn import DaskGBMRegressor

    frame = mixed_table()
    quantized = daskgbm.quantize(client, Dataset(frame, label="y"), tmp_path / "quantized")
    booster = DaskGBMRegressor(n_estimators=3, device="cpu", client=client).fit(quantized).get_booster()
    assert_same_predictions(booster, train_plain({}, frame, 3), xgboost_features(frame))

    with daskgbm.prepare(client, CPU, quantized) as prepared:
        shutil.rmtree(tmp_path / "quantized")
        booster = daskgbm.train(client, CPU | {"max_depth": 2}, prepared, 3).booster
    assert_same_predictions(booster, train_plain({"max_depth": 2}, frame, 3), xgboost_features(frame))


def test_the_sampled_tier_needs_no_scratch_space_for_the_codes(client, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((1000, 40))).add_prefix("x")
    source = Dataset(frame, label="x0")
    quantized = daskgbm.quantize(client, source, tmp_path / "quantized")
    plans = [daskgbm.plan(client, CPU, dataset, **SAMPLED) for dataset in (source, quantized)]
    source_bytes, quantized_bytes = (sum(worker.disk_bytes for worker in plan.workers) for plan in plans)
    assert source_bytes - quantized_bytes == pytest.approx(1000 * 39, abs=50)
    check_runs(client, tmp_path, source, [({}, SAMPLED)])


def test_any_arrow_reader_opens_the_files(client, tmp_path):
    frame = pd.DataFrame({"x": [0.5, np.nan, -1, 7] * 50, "city": ["b", "a", None, "a"] * 50, "y": np.arange(200)})
    daskgbm.quantize(client, Dataset(write_parquet(frame, tmp_path / "source"), label="y"), tmp_path / "quantized")
    paths = sorted((tmp_path / "quantized").glob("*.arrows"))
    stored = pa.concat_tables(pa.ipc.open_stream(path).read_all() for path in paths).to_pydict()
    assert stored == {"x": [1, 255, 0, 2] * 50, "city": [1, 0, 255, 0] * 50, "y": list(range(200))}
