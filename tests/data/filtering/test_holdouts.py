"""Holdouts and row limits give the results that separate copies of the data would give."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.data.core.kinds import Kind
from tests.helpers import (
    CPU,
    assert_same_predictions,
    flights_zip,
    mixed_table,
    open_source,
    run_cli,
    train_plain,
    write_parquet,
    xgboost_features,
)

PARAMS = {"max_depth": 3}
TABLE = mixed_table().assign(month=np.arange(3000) % 12 + 1)


@pytest.mark.filterwarnings("ignore:Leaving out")
@pytest.mark.slow
def test_a_time_split_of_the_flights_equals_two_folders(client, tmp_path):
    flights = pd.read_csv(flights_zip(), parse_dates=["time_hour"])
    all_months = write_parquet(flights, tmp_path / "all", 3, row_group_size=20_000)
    early = write_parquet(flights[flights.month < 11], tmp_path / "a")
    late = write_parquet(flights[flights.month >= 11], tmp_path / "b")

    held_out = daskgbm.train(client, PARAMS | CPU, Dataset(all_months, label="arr_delay"), 5, valid_where="month >= 11")
    evals = [(Dataset(late), "valid")]
    copied = daskgbm.train(client, PARAMS | CPU, Dataset(early, label="arr_delay"), 5, evals=evals)

    assert held_out.history["valid"]["rmse"] == pytest.approx(copied.history["valid"]["rmse"], rel=1e-6)
    assert held_out.booster.get_dump() == copied.booster.get_dump()


def test_only_the_matching_hive_files_are_opened(client, tmp_path):
    TABLE.to_parquet(tmp_path, partition_cols=["month"])
    for path in tmp_path.glob("month=[1-6]/*"):
        path.write_bytes(b"not Parquet")
    data = Dataset(tmp_path, label="y", where="month > 6", exclude=["month"])
    result = daskgbm.train(client, PARAMS | CPU, data, 3, valid_where="month >= 11")
    training_rows = TABLE[TABLE.month.between(7, 10)].drop(columns="month")
    assert_same_predictions(result.booster, train_plain(PARAMS, training_rows, 3), xgboost_features(training_rows))


@pytest.mark.parametrize("form", ["csv", "pandas", "dask"])
@pytest.mark.slow
def test_held_out_rows_affect_neither_bins_nor_categories(trio, tmp_path, form):
    # A row whose b is missing does not match the condition, and so is used for training.
    is_held_out = TABLE.b > 1.5
    table = TABLE.assign(a=TABLE.a + 100 * is_held_out, city=TABLE.city.mask(is_held_out, "Bern"))
    table.to_csv(tmp_path / "all.csv", index=False)
    data = {"csv": tmp_path / "all.csv", "pandas": table, "dask": dd.from_pandas(table, 5)}[form]
    result = daskgbm.train(trio, PARAMS | CPU, Dataset(data, label="y", exclude=["b"]), 3, valid_where="b > 1.5")
    training_rows = table[~is_held_out].drop(columns="b")
    assert_same_predictions(result.booster, train_plain(PARAMS, training_rows, 3), xgboost_features(training_rows))
    assert b"Bern" not in result.booster.attr("daskgbm").encode()
    error = daskgbm.load(result).predict(table[is_held_out]) - table.y[is_held_out]
    assert result.history["valid"]["rmse"][-1] == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-5)


@pytest.mark.slow
def test_a_fraction_depends_on_the_seed_and_not_on_the_workers(cluster_of, tmp_path):
    data = Dataset(write_parquet(TABLE, tmp_path, 3), label="y")

    def train_on_cluster(workers, seed):
        return daskgbm.train(cluster_of(workers), PARAMS | CPU | {"seed": seed}, data, 2, valid_fraction=0.25)

    one_worker = train_on_cluster(workers=1, seed=0)
    three_workers = train_on_cluster(workers=3, seed=0)
    other_seed = train_on_cluster(workers=1, seed=1)

    assert one_worker.plan.rows == three_workers.plan.rows == pytest.approx(2250, abs=80)
    rmse = one_worker.history["valid"]["rmse"]
    assert rmse == pytest.approx(three_workers.history["valid"]["rmse"], rel=1e-6)
    assert rmse != pytest.approx(other_seed.history["valid"]["rmse"], rel=1e-4)


@pytest.mark.filterwarnings("ignore:.*name")
@pytest.mark.parametrize("grouping", ["valid_group", "qid"])
@pytest.mark.slow
def test_groups_and_queries_are_held_out_whole(trio, tmp_path, grouping):
    users = np.repeat(np.arange(100), 30)
    table = TABLE.assign(user=users, name=[f"u{user}" for user in users], y=TABLE.y > 2).astype({"y": int})
    path = write_parquet(table, tmp_path, 7)

    if grouping == "qid":
        data = Dataset(path, label="y", qid="user")
        result = daskgbm.train(trio, CPU | {"objective": "rank:ndcg"}, data, 1, valid_fraction=0.3)
    else:
        data = Dataset(path, label="y", exclude=["user"])
        result = daskgbm.train(trio, CPU, data, 1, valid_fraction=0.3, valid_group="user")

    # The model knows a user's name as a category only if some rows of that user were used for training.
    trained_users = sum(f'"u{user}"' in result.booster.attr("daskgbm") for user in range(100))
    assert result.plan.rows == 30 * trained_users
    assert 55 < trained_users < 85


def test_the_same_groups_are_held_out_when_their_ids_are_stored_as_floats(client):
    def count_training_rows(id_type):
        table = TABLE.assign(user=(10**11 + TABLE["count"]).astype(id_type))
        data = Dataset(table, "y", exclude="user")
        return daskgbm.plan(client, CPU, data, valid_fraction=0.3, valid_group="user").rows

    assert count_training_rows(int) == count_training_rows(float)


def test_evaluate_and_predict_select_the_rows_that_training_held_out(client, tmp_path):
    table = TABLE.assign(zip=np.array(["010", "10", "0010"])[TABLE.month % 3])
    path = tmp_path / "all.csv"
    table.to_csv(path, index=False)
    where = "zip = '010' AND a > 0"
    result = daskgbm.train(client, CPU, Dataset(path, label="y", categorical="zip"), 2, valid_where=where)

    metrics = daskgbm.evaluate(client, result, Dataset(path, where=where))
    assert metrics["rmse"] == pytest.approx(result.history["valid"]["rmse"][-1], rel=1e-5)
    predictions = daskgbm.predict(client, result, Dataset(path, where=where))
    assert len(predictions) == sum((table.zip == "010") & (table.a > 0))


def test_a_condition_that_the_limit_leaves_without_rows_blames_the_limit(client, tmp_path):
    data = Dataset(write_parquet(TABLE.assign(row=range(3000)), tmp_path, 10), label="y", limit_rows=100)
    with pytest.raises(InputError, match="that `limit_rows=` takes"):
        daskgbm.train(client, CPU, data, valid_where="row % 300 = 299")


@pytest.mark.parametrize("form", ["groups", "one group", "csv"])
def test_a_limit_takes_rows_from_all_over_and_reads_little_more(tmp_path, form):
    table = pd.DataFrame({"row": np.arange(200_000) + 100_000})
    path = tmp_path / "rows"
    if form == "csv":
        table.to_csv(path, index=False)
    else:
        table.to_parquet(path, row_group_size=5000 if form == "groups" else None)
    source = open_source(path, limit_rows=4000)
    rows = np.concatenate([piece.rows["row"].to_numpy() for piece in source.read({"row": Kind.PRECISE})])
    assert len(set(rows)) == len(rows) == pytest.approx(4000, rel=0.1)
    assert np.histogram(rows, 4, (100_000, 300_000))[0] == pytest.approx([1000] * 4, rel=0.2)
    assert source.rows <= (200_000 if form == "one group" else 4400)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"valid_where": "month > 0"}, "No row of .* is left for training by the condition month > 0"),
        ({"valid_where": "a = 0.12345"}, "No row of .* matches the condition a = 0.12345"),
        ({"valid_where": "month > 1", "valid_fraction": 0.1}, "Give either"),
        ({"valid_group": "city"}, "needs `valid_fraction=`"),
        ({"valid_fraction": 20}, "between 0 and 1"),
        ({"valid_fraction": 0.2, "valid_group": "town"}, "group column 'town' is not in"),
    ],
)
def test_an_impossible_holdout_is_refused(client, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        daskgbm.train(client, CPU, Dataset(write_parquet(TABLE, tmp_path), label="y"), **options)


@pytest.mark.parametrize("where", ["nothing > 1", "month = 13", "month = 1; COPY x TO 'y'"])
@pytest.mark.slow
def test_the_command_prints_one_line_for_a_bad_condition_and_trains_nothing(client, tmp_path, where):
    data = write_parquet(TABLE, tmp_path / "data")
    flags = ["--scheduler", client.scheduler.address, "--device", "cpu"]
    process = run_cli("train", data, "--label", "y", "--where", where, "--out", tmp_path / "run", *flags)
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (2, "", 1), process.stderr
    for model_or_checkpoint in ("*.ubj", "*.zip"):
        assert not list(tmp_path.glob(f"run/**/{model_or_checkpoint}"))
