"""The commands of a recurring job: a configuration file, evaluation and retraining."""

import json

import numpy as np
import pytest
import xgboost
import yaml
from sklearn.metrics import log_loss, roc_auc_score

from tests.faults import read_record
from tests.helpers import mixed_table, run_cli, write_parquet, xgboost_features

pytestmark = pytest.mark.slow


@pytest.fixture
def run_command(client, tmp_path):
    """Return a function that runs a command, checks its exit status, and returns its output or its error message."""

    def command(*arguments, status=0):
        process = run_cli(*arguments, "--scheduler", client.scheduler.address, "--device", "cpu", cwd=tmp_path)
        assert process.returncode == status, process.stderr
        return process.stderr if status else process.stdout

    return command


def with_text_label(table):
    return table.assign(y=np.where(table.y > 3, "no", "yes"))


def read_city_categories(run_folder):
    schema = json.loads(xgboost.Booster(model_file=run_folder / "model.ubj").attr("daskgbm"))
    return schema["features"][-1]["levels"]


def test_flags_override_the_file_and_the_saved_file_reproduces_the_run(run_command, tmp_path):
    write_parquet(with_text_label(mixed_table()), tmp_path / "data", 2)
    (tmp_path / "job.yaml").write_text(
        "data: data\nlabel: y\nout: first\nrounds: 9\nwhere: a < 2\nvalid-fraction: 0.2\nvalid_group: count\n"
        "positive_class: no\nclass_weight: {no: 2}\nmax_categories: 4\nexclude: [flag]\nmax_depth: 2\n"
        "storage_option: {secret: hunter2}\nparams: {objective: 'binary:logistic', eta: 0.1, seed: 3}\n"
    )
    run_command("train", "--config", "job.yaml", "--rounds", 3, "-p", "learning_rate=0.5")
    text = (tmp_path / "first/run.yaml").read_text()
    saved = yaml.safe_load(text)
    assert (saved["rounds"], saved["params"]["eta"], saved["positive_class"]) == (3, 0.5, "no")
    assert "hunter2" not in text

    run_command("train", "--config", "first/run.yaml", "--out", "second")
    assert (tmp_path / "second/run.yaml").read_text() == text
    assert (tmp_path / "second/model.ubj").read_bytes() == (tmp_path / "first/model.ubj").read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("valid_fracton: 0.1", "Did you mean 'valid_fraction'"),
        ("max_dpth: 3", "Did you mean 'max_depth'"),
        ("rounds: [1, 2]", "rounds takes one value"),
    ],
)
def test_a_wrong_key_is_refused(run_command, tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    assert message in run_command("plan", "data", "--config", "job.yaml", status=2)


def test_a_warm_start_on_new_categories_and_ranges_reports_its_saved_models_metrics(run_command, tmp_path):
    new = with_text_label(mixed_table(seed=1))
    new = new.assign(a=new.a * 7 + 3, city=new.city.replace({"Oslo": "Bern", "Lima": "Aba"}))
    write_parquet(with_text_label(mixed_table()), tmp_path / "old")
    write_parquet(new, tmp_path / "new", 2)
    run_command("train", "old", "--label", "y", "--out", "a", "--rounds", 4, "-p", "objective=binary:logistic")
    flags = ["--init-model", "a", "--valid-where", "count < 10", "-p", "eval_metric=auc,logloss", "--rounds", 4]
    run_command("train", "new", "--label", "y", "--out", "b", *flags)

    booster = xgboost.Booster(model_file=tmp_path / "b/model.ubj")
    valid = new[new["count"] < 10]
    scores = booster.inplace_predict(xgboost_features(valid))
    truth = valid.y == "yes"
    expected = pytest.approx({"auc": roc_auc_score(truth, scores), "logloss": log_loss(truth, scores)}, abs=1e-5)
    history = read_record(tmp_path / "b")["history"]["valid"]
    assert {metric: values[-1] for metric, values in history.items()} == expected

    flags = ["--where", "count < 10", "--metric", "auc,logloss", "--json", "--out", "scores/b.json"]
    printed = run_command("evaluate", "b", "new", *flags)
    assert json.loads(printed) == json.loads((tmp_path / "scores/b.json").read_text()) == expected

    assert booster.num_boosted_rounds() == 8
    assert read_city_categories(tmp_path / "b") == [*read_city_categories(tmp_path / "a"), "Aba", "Bern"]
