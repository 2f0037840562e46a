"""A lazy collection is computed once and never held, and what cannot be matched up is refused."""

import os
from collections import Counter

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest

import daskgbm
from daskgbm import DaskGBMError, Dataset, InputError
from tests.faults import record, slow_cluster, train_with_faults, worker_processes
from tests.helpers import CPU, assert_same_predictions, features, mixed, plain, write

PARAMS = {"max_depth": 4, "min_child_weight": 20}


def counting(frame, log, partitions=12, change=lambda part: part):
    """The frame as a collection that notes who computes each of its partitions."""

    def load(number):
        with log.open("a") as stream:
            stream.write(f"{number} {os.getpid()}\n")
        return change(frame.iloc[np.array_split(np.arange(len(frame)), partitions)[number]])

    return dd.from_map(load, range(partitions), meta=frame.iloc[:0])


def computed(log):
    return [tuple(map(int, line.split())) for line in log.read_text().splitlines()]


def test_the_xgboost_dask_script_with_two_calls_renamed(trio, tmp_path, notices):
    frame = mixed().drop(columns="city")
    write(frame.assign(label=frame.pop("y") > 2), tmp_path, 16)

    df = dd.read_parquet(f"{tmp_path}/*.parquet")
    X, y = df[df.columns.difference(["label"])], df["label"]
    dtrain = daskgbm.Dataset(X, label=y)
    params = {"objective": "binary:logistic", "tree_method": "gpu_hist", "predictor": "gpu_predictor"}
    params |= {"sampling_method": "gradient_based", "subsample": 0.1}
    out = daskgbm.train(trio, params, dtrain, num_boost_round=10, evals=[(dtrain, "train")])

    assert out["history"]["train"]["logloss"][-1] < out["history"]["train"]["logloss"][0]
    assert out.plan.device == "cuda" or "Using device cpu, because" in notices.getvalue()
    assert "subsample=0.1 does not save memory" in str(out.plan)
    again = daskgbm.train(trio, params, dtrain, num_boost_round=10)
    assert_same_predictions(again.booster, out.booster, frame[sorted(frame)])
    df["score"] = daskgbm.predict(trio, out, X).prediction
    np.testing.assert_allclose(df.score.compute(), out.booster.inplace_predict(frame[sorted(frame)]), atol=1e-6)


@pytest.mark.parametrize("step", ["mean", "shuffle", "repartitioned label"])
def test_each_partition_is_computed_once_for_training_and_eval_sets_together(trio, tmp_path, step):
    frame = mixed()
    whole = counting(frame, tmp_path / "log")
    if step == "mean":
        whole, frame = whole.assign(a=whole.a - whole.a.mean()), frame.assign(a=frame.a - frame.a.mean())
    elif step == "shuffle":
        whole = whole.shuffle("count", npartitions=5)
    train, valid = whole[whole["count"] < 30], whole[whole["count"] >= 30].map_partitions(lambda part: part)
    label = train.y.repartition(npartitions=2) if step == "repartitioned label" else train.y
    data, evals = Dataset(train.drop(columns="y"), label=label), [(Dataset(valid, label="y"), "valid")]
    result = daskgbm.train(trio, PARAMS | CPU, data, 4, evals=evals)
    assert sorted(number for number, _ in computed(tmp_path / "log")) == list(range(12))
    kept = frame[frame["count"] < 30]
    assert_same_predictions(result.booster, plain(PARAMS, kept, 4), features(kept))
    assert not any(trio.run(lambda dask_worker: len(dask_worker.data)).values())


def test_x_and_y_of_one_array_are_computed_together(client):
    frame = mixed().drop(columns="city").astype(float)
    whole = da.from_array(frame.to_numpy(), (500, -1)).map_blocks(
        lambda rows: np.random.default_rng().permutation(rows)
    )
    result = daskgbm.train(client, CPU, Dataset(whole[:, :-1], label=whole[:, -1]), 5)
    assert np.corrcoef(result.booster.inplace_predict(features(frame).to_numpy()), frame.y)[0, 1] > 0.6


def test_only_a_lost_workers_partitions_are_computed_again_and_they_must_be_the_same(tmp_path):
    frame, log = mixed(), tmp_path / "log"
    with slow_cluster(2) as client:
        victim = worker_processes(client)[1]
        data = Dataset(counting(frame, log), label="y")
        result = train_with_faults(client, PARAMS | CPU, data, 30, {3: victim.kill})
        assert_same_predictions(result.booster, plain(PARAMS, frame, 30), features(frame))
        lost = [number for number, pid in computed(log) if pid == victim.pid]
        assert lost
        assert Counter(number for number, _ in computed(log)) == Counter([*range(12), *lost])

        def kill_a_holder():
            psutil.Process(computed(log)[-1][1]).kill()

        random = counting(frame, log, change=lambda part: part.assign(a=np.random.default_rng().random(len(part))))
        with pytest.raises(InputError, match="computed again, and now has other rows"):
            train_with_faults(client, PARAMS | CPU, Dataset(random, label="y"), 30, {3: kill_a_holder})


def test_a_run_on_a_collection_resumes_only_on_the_same_rows(client, tmp_path):
    frame = mixed()
    for rounds in (2, 5):
        data = Dataset(dd.from_pandas(frame, npartitions=4), label="y")
        result = daskgbm.train(client, PARAMS | CPU, data, rounds, out=tmp_path)
    assert record(tmp_path)["attempts"] == 2
    assert_same_predictions(result.booster, plain(PARAMS, frame, 5), features(frame))
    frame.loc[2999, "city"] = "Bern"
    with pytest.raises(InputError, match="has other content in 'partition 3'"):
        daskgbm.train(client, PARAMS | CPU, Dataset(dd.from_pandas(frame, npartitions=4), label="y"), 6, out=tmp_path)


def lazy(data, partitions=3):
    return dd.from_pandas(data, npartitions=partitions, sort=False)


X, Y = mixed(300).drop(columns="y"), mixed(300).y


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dataset(X, label=Y[:-1]), "'y' has 299 rows, but the features have 300"),
        (lambda: Dataset(lazy(X), label=lazy(Y[:-1], 2)), "'y' has 299 rows, but the Dask DataFrame has 300"),
        (lambda: Dataset(X, label=Y.sample(frac=1, random_state=0)), "in another order"),
        (lambda: Dataset(lazy(X), label=lazy(Y.sample(frac=1, random_state=0), 2)), "in another order"),
        (lambda: Dataset(X.assign(odd=[1, "a", 2.5] * 100), label=Y), "Column 'odd' of the DataFrame has no one type"),
        (lambda: Dataset(X[["a", "b"]].to_numpy(), label=[0, 1] * 149), "has 298 rows, but the features have 300"),
        (lambda: Dataset((s := lazy(X).shuffle("a"))[["a"]].values, label=s.b.values), "shuffle each on its own"),
        (lambda: Dataset((s := lazy(X).sort_values("a"))[["a"]], label=s.b.values), "shuffle each on its own"),
        (lambda: Dataset(lazy(X), label="cty"), "Did you mean 'city'"),
        (lambda: Dataset(lazy(X.assign(y=Y)).query("a > 99"), label="y"), "No rows in the Dask DataFrame"),
        (lambda: Dataset(Y.to_numpy(), label=Y), "must have rows and columns"),
        (lambda: Dataset("t.parquet", label=Y), "given by a column's name"),
        (lambda: Dataset(pd.concat([X, X], axis=1), label=Y), "more than one column named 'a'"),
    ],
)
def test_what_cannot_be_matched_up_is_refused(client, make, message):
    with pytest.raises(InputError, match=message):
        daskgbm.train(client, CPU, make(), 1)


def test_an_error_in_the_users_own_step_is_reported_as_it_is(client):
    broken = lazy(X.assign(y=Y)).map_partitions(lambda part: 1 / 0, meta=X.assign(y=Y)[:0])
    with pytest.raises(DaskGBMError, match="could not compute the data: ZeroDivisionError"):
        daskgbm.train(client, CPU, Dataset(broken, label="y"), 1)


def test_a_label_that_is_also_a_feature_gets_a_warning():
    with pytest.warns(UserWarning, match="'y' is also among the features"):
        Dataset(X.assign(y=Y), label=Y)
