"""Training and predicting with S3 and Azure Blob: what is fetched, what is retried, and that no secret is shown."""

import gzip
import io
import json
import traceback
import zipfile

import numpy as np
import pandas as pd
import pytest

import daskgbm
from daskgbm import DaskGBMError, Dataset, InputError
from daskgbm.storage import remote
from tests import stores
from tests.helpers import (
    CPU,
    assert_same_predictions,
    mixed_table,
    open_source,
    read_source,
    run_cli,
    train_plain,
    xgboost_features,
)

pytestmark = pytest.mark.slow

PARAMS = {"max_depth": 4, "min_child_weight": 20}
FRAME = mixed_table(30_000)


def to_parquet(frame, **options):
    return frame.to_parquet(index=False, **options)


@pytest.fixture(scope="module", params=["s3", "az"])
def _store(request, tmp_path_factory):
    """A store that holds a training set and a validation set, both with ten columns that no test uses."""
    with stores.start_store(request.param, tmp_path_factory.mktemp("store")) as store:
        unused = pd.DataFrame(np.random.default_rng(0).random((len(FRAME), 10))).add_prefix("unused")
        wide = pd.concat([FRAME.iloc[:, :2], unused, FRAME.iloc[:, 2:]], axis=1)
        # The row groups do not divide among three workers.
        store.system.pipe("bucket/train/1.parquet", to_parquet(wide[:20_000]))
        store.system.pipe("bucket/train/2.parquet", to_parquet(wide[20_000:], row_group_size=6000))
        store.system.pipe("bucket/valid.parquet", to_parquet(wide[:10_000]))
        yield store


@pytest.fixture
def store(_store):
    """The shared store, without the byte counts and faults of other tests."""
    _store.proxy.fetched.clear()
    yield _store
    _store.proxy.fault = lambda method, path: None


def make_dataset(store, name="train"):
    return Dataset(
        f"{store.url}/{name}", label="y", features=list(xgboost_features(FRAME)), storage_options=store.options
    )


def test_only_the_needed_columns_are_fetched_and_only_once(cluster_of, store):
    evals = [(make_dataset(store, "valid.parquet"), "valid")]
    result = daskgbm.train(cluster_of(3), PARAMS | CPU, make_dataset(store, "train/*.parquet"), 4, evals=evals)
    assert_same_predictions(result.booster, train_plain(PARAMS, FRAME, 4), xgboost_features(FRAME))
    assert [worker.rows for worker in result.plan.workers] == pytest.approx([10_000] * 3, rel=0.1)
    needed = {
        "1": to_parquet(FRAME[:20_000]),
        "2": to_parquet(FRAME[20_000:], row_group_size=6000),
        "valid": to_parquet(FRAME[:10_000]),
    }
    for name, content in needed.items():
        assert 0.95 < store.proxy.fetched[f"{name}.parquet"] / len(content) < 1.15


def test_compressed_text_is_fetched_by_one_worker(cluster_of, store):
    frame = mixed_table(200_000)
    content = gzip.compress(frame.to_csv(index=False).encode(), 1)
    store.system.pipe("bucket/t.csv.gz", content)
    result = daskgbm.train(cluster_of(3), CPU, make_dataset(store, "t.csv.gz"), 1)
    assert min(worker.rows for worker in result.plan.workers) > 50_000
    assert store.proxy.fetched["t.csv.gz"] < len(content) + 2.2 * 2**20


def test_a_run_folder_in_the_store_survives_transient_errors_and_holds_no_secret(client, store, notices):
    faults = {("GET", "1.parquet"): ["cut", "busy"], ("GET", "2.parquet"): ["busy"], ("PUT", "model.ubj"): ["busy"]}
    if store.url.startswith("az"):  # Its client waits 15 s after a 503.
        faults = {("GET", "1.parquet"): ["cut"]}

    def fault(method, path):
        for (faulty_method, name), remaining in faults.items():
            if method == faulty_method and path.endswith(name) and remaining:
                return remaining.pop()
        return None

    store.proxy.fault = fault
    out = f"{store.url}/runs/a"
    for rounds in (2, 4):
        result = daskgbm.train(client, PARAMS | CPU, make_dataset(store), rounds, out=out)
    assert not any(faults.values())
    assert "Resuming after 2 rounds" in notices.getvalue()
    assert_same_predictions(result.booster, train_plain(PARAMS, FRAME, 4), xgboost_features(FRAME))

    stored = store.system.cat(store.system.find("bucket/runs/a"))
    assert json.loads(stored["bucket/runs/a/run.json"])["recoveries"] == []
    assert any(zipfile.is_zipfile(io.BytesIO(content)) for content in stored.values())
    shown = [notices.getvalue(), repr(make_dataset(store)), str(result.plan), *map(str, stored.values())]
    assert stores.SECRET not in " ".join(shown)

    predicted = daskgbm.predict(client, out, make_dataset(store)).compute()
    np.testing.assert_allclose(predicted.prediction, result.booster.inplace_predict(xgboost_features(FRAME)), atol=1e-6)


def test_the_command_predicts_from_the_store_into_the_store(client, store):
    booster = train_plain(PARAMS, FRAME, 2)
    store.system.pipe("bucket/stock.json", bytes(booster.save_raw("json")))
    options = []
    for name, value in store.options.items():
        text = value if isinstance(value, str) else json.dumps(value)
        options.append(f"--storage-option={name}={text}")
    locations = [f"{store.url}/stock.json", f"{store.url}/train", "--out", f"{store.url}/scores"]
    process = run_cli(
        "predict", *locations, *options, "--scheduler", client.scheduler.address, "--device", "cpu", "--contribs"
    )
    assert process.returncode == 0, process.stderr

    scores = pd.concat(
        pd.read_parquet(io.BytesIO(store.system.cat(path))) for path in store.system.find("bucket/scores")
    )
    np.testing.assert_allclose(scores.prediction, booster.inplace_predict(xgboost_features(FRAME)), atol=1e-6)
    np.testing.assert_allclose(scores.filter(like="contrib_").sum(axis=1), scores.prediction, atol=1e-4)


def test_a_refusal_is_reported_at_once_and_without_the_key(client, store):
    with pytest.raises(InputError, match=r"No files found at \w+://bucket/nothing"):
        daskgbm.train(client, CPU, make_dataset(store, "nothing"), 1)
    store.proxy.fault = lambda method, path: "denied"
    with pytest.raises(InputError, match=r"Cannot list \w+://bucket/train") as caught:
        daskgbm.train(client, CPU, make_dataset(store), 1)
    assert stores.SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_transient_error_that_outlasts_the_retries_is_not_an_input_error(monkeypatch):
    monkeypatch.setattr(remote, "_RETRY_PAUSE_SECONDS", (0, 0))
    monkeypatch.setattr("fsspec.implementations.memory.MemoryFileSystem.cat_file", lambda *args, **kwargs: b"?")
    with pytest.raises(DaskGBMError, match="1 bytes came, where 9 were asked for") as caught:
        remote.RangeReader(remote.RemoteObject("memory://a", {}, "a"), 9).read()
    assert not isinstance(caught.value, InputError)


@pytest.mark.parametrize(
    ("text", "options", "shown"),
    [
        ("at https://host/a.csv?sv=1&sig=abc%2F end", {}, "at https://host/a.csv end"),
        ("s3://id:pass/word@bucket/a", {}, "s3://bucket/a"),
        ("abfs://box@account.dfs.core.windows.net/a?.csv", {}, "abfs://box@account.dfs.core.windows.net/a?.csv"),
        ("bad hunter2 in eu-west", {"token": {"private": "hunter2"}, "region": "eu-west"}, "bad *** in eu-west"),
        ("key abcd==", {"connection_string": "AccountName=me;AccountKey=abcd==;"}, "key ***"),
    ],
)
def test_secrets_are_taken_out_of_messages(text, options, shown):
    assert remote.redact(text, options) == shown


def test_a_partition_of_a_delta_table_is_refused_and_its_listed_files_are_read(store):
    store.system.pipe("bucket/delta/_delta_log/00000000000000000000.json", b"{}")
    store.system.pipe("bucket/delta/region=eu/0.parquet", to_parquet(FRAME[:5]))
    for path in ("delta/region=eu", "delta/*/*.parquet"):
        with pytest.raises(InputError, match="bucket/delta is a Delta table"):
            open_source(f"{store.url}/{path}", storage_options=store.options)
    assert open_source([f"{store.url}/delta/region=eu/0.parquet"], storage_options=store.options).rows == 5


def test_a_user_who_may_read_only_the_datas_prefix_is_not_refused(store):
    store.proxy.fault = lambda method, path: None if "train" in path else "denied"
    assert open_source(f"{store.url}/train", storage_options=store.options).rows == len(FRAME)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_replaced_object_is_noticed_with_one_request_for_each_read(store, suffix):
    def upload(values):
        frame = pd.DataFrame({"x": values, "y": 0})
        content = to_parquet(frame, compression=None) if suffix == "parquet" else frame.to_csv(index=False).encode()
        store.system.pipe(f"bucket/replaced-{suffix}/t.{suffix}", content)

    upload([1, 2, 3, 4] * 1000)
    source = open_source(f"{store.url}/replaced-{suffix}", storage_options=store.options)
    methods = []
    store.proxy.fault = lambda method, path: methods.append(method)
    assert read_source(source).num_rows == 4000
    assert len(source.splits) > 100
    assert methods.count("HEAD") == 1

    upload([1, 3, 2, 4] * 1000)
    with pytest.raises(InputError, match=f"t.{suffix} changed while it was being read"):
        read_source(source)


@pytest.mark.parametrize("tier", ["memory", "sampled"])
def test_a_quantized_dataset_is_written_to_the_store_and_fetched_once(trio, store, tier):
    source = make_dataset(store)
    quantized = daskgbm.quantize(trio, source, f"{store.url}/quantized-{tier}")
    expected = daskgbm.train(trio, PARAMS | CPU, source, 3, tier=tier).booster
    stored_bytes = sum(map(store.system.size, store.system.glob(f"bucket/quantized-{tier}/*.arrows")))

    store.proxy.fetched.clear()
    assert daskgbm.train(trio, PARAMS | CPU, quantized, 3, tier=tier).booster.save_raw() == expected.save_raw()
    fetched_bytes = sum(size for name, size in store.proxy.fetched.items() if name.endswith(".arrows"))
    assert 0.9 * stored_bytes < fetched_bytes < 1.05 * stored_bytes
