"""Against a real MLflow store in SQLite."""

import json

import mlflow
import pytest
import xgboost

import daskgbm
from daskgbm import Dataset
from tests.faults import record
from tests.helpers import CPU, free_port, mixed, run, write

DATA, OPTIONS = Dataset(mixed(500), label="y"), {"valid_fraction": 0.2}


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture
def runs(uri, tmp_path, monkeypatch):
    """Gives the runs of this test's own experiment, the first one first."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    experiment = mlflow.MlflowClient().create_experiment(tmp_path.name, str(tmp_path / "artifacts"))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment)
    return lambda: mlflow.MlflowClient().search_runs([experiment], order_by=["start_time"])


def logged(found, key):
    return sorted((own.step, own.value) for own in mlflow.MlflowClient().get_metric_history(found.info.run_id, key))


def test_one_run_has_every_round_once_across_resumes(client, tmp_path, runs):
    flags = ["train", write(mixed(500), tmp_path / "data"), "--label", "y", "--valid-fraction", 0.2, "-p", "eta=0.2"]
    done = run(*flags, "--out", tmp_path / "run", "--rounds", 3, "--mlflow", "--scheduler", client.scheduler.address)
    assert done.returncode == 0, done.stderr
    data, options = Dataset(tmp_path / "data", label="y"), OPTIONS | {"out": tmp_path / "run"}
    daskgbm.train(client, CPU | {"eta": 0.2}, data, 5, **options)
    result = daskgbm.train(client, CPU | {"eta": 0.2}, data, 7, mlflow=True, **options)

    (found,) = runs()
    assert (found.info.status, found.data.params["eta"], found.data.tags["daskgbm.tier"]) == (
        "FINISHED",
        "0.2",
        "memory",
    )
    assert logged(found, "valid-rmse") == list(enumerate(record(tmp_path / "run")["history"]["valid"]["rmse"]))
    (model,) = tmp_path.glob("artifacts/**/model.ubj")
    assert xgboost.Booster(model_file=model).get_dump() == result.booster.get_dump()
    assert model.with_name("report.html").exists()


def test_a_repeated_overwrite_logs_the_rounds_that_it_resumes_from(client, tmp_path, runs):
    options = OPTIONS | {"out": tmp_path / "run", "overwrite": True}
    daskgbm.train(client, CPU, DATA, 2, **options)
    interrupted = record(tmp_path / "run") | {"status": "interrupted"}
    (tmp_path / "run/run.json").write_text(json.dumps(interrupted))
    result = daskgbm.train(client, CPU, DATA, 4, mlflow=True, **options)
    (found,) = runs()
    assert found.data.tags["daskgbm.run"] == interrupted["id"]
    assert logged(found, "valid-rmse") == list(enumerate(result.history["valid"]["rmse"]))


def test_an_azure_ml_job_logs_unasked_to_its_own_run_and_further_trainings_below_it(client, runs, monkeypatch):
    with mlflow.start_run() as job:
        pass
    mlflow.MlflowClient().update_run(job.info.run_id, status="RUNNING")
    monkeypatch.setenv("MLFLOW_RUN_ID", job.info.run_id)
    monkeypatch.setenv("AZUREML_RUN_ID", job.info.run_id)
    params = CPU | {"objective": "reg:tweedie", "eval_metric": "tweedie-nloglik@1.5"}
    for depth, choice in ((1, None), (2, None), (3, False)):
        data = Dataset(mixed(500).assign(y=lambda own: own.y.abs()), label="y")
        daskgbm.train(client, params | {"max_depth": depth}, data, 2, mlflow=choice, **OPTIONS)
    own, child = runs()
    assert (own.info.status, own.data.params["max_depth"], child.data.params["max_depth"]) == ("RUNNING", "1", "2")
    assert child.data.tags["mlflow.parentRunId"] == job.info.run_id
    assert len(logged(own, "valid-tweedie-nloglik_at_1.5")) == 2


def test_a_run_with_other_parameters_gets_a_child(client, runs):
    with mlflow.start_run():
        mlflow.log_param("max_depth", 99)
        daskgbm.train(client, CPU | {"max_depth": 2}, DATA, 1, mlflow=True)
    assert [found.data.params["max_depth"] for found in runs()] == ["99", "2"]


def test_a_failure_is_recorded(client, runs):
    with pytest.raises(daskgbm.DaskGBMError):
        daskgbm.train(client, CPU, DATA, obj=lambda margins, matrix: 1 / 0, mlflow=True)
    assert [found.info.status for found in runs()] == ["FAILED"]


def test_a_dead_server_costs_one_notice(client, notices, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    assert daskgbm.train(client, CPU, DATA, 3, mlflow=True, **OPTIONS).booster.num_boosted_rounds() == 3
    assert (notices.getvalue().count("Cannot log to MLflow"), "hunter2" in notices.getvalue()) == (1, False)
