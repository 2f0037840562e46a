"""The commands of a recurring job: a configuration file, evaluation and retraining."""

import json

import numpy as np
import pytest
import xgboost
import yaml
from sklearn.metrics import log_loss, roc_auc_score

from tests.faults import record
from tests.helpers import features, mixed, run, write


@pytest.fixture
def daskgbm(client, tmp_path):
    def command(*arguments, status=0):
        done = run(*arguments, "--scheduler", client.scheduler.address, "--device", "cpu", cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return command


def labelled(table):
    return table.assign(y=np.where(table.y > 3, "no", "yes"))


def test_flags_override_the_file_and_the_saved_file_reproduces_the_run(daskgbm, tmp_path):
    write(labelled(mixed()), tmp_path / "data", 2)
    (tmp_path / "job.yaml").write_text(
        "data: data\nlabel: y\nout: first\nrounds: 9\nwhere: a < 2\nvalid-fraction: 0.2\nvalid_group: count\n"
        "positive_class: no\nclass_weight: {no: 2}\nmax_categories: 4\nexclude: [flag]\nmax_depth: 2\n"
        "storage_option: {secret: hunter2}\nparams: {objective: 'binary:logistic', eta: 0.1, seed: 3}\n"
    )
    daskgbm("train", "--config", "job.yaml", "--rounds", 3, "-p", "learning_rate=0.5")
    text = (tmp_path / "first/run.yaml").read_text()
    saved = yaml.safe_load(text)
    assert (saved["rounds"], saved["params"]["eta"], saved["positive_class"]) == (3, 0.5, "no")
    assert "hunter2" not in text

    daskgbm("train", "--config", "first/run.yaml", "--out", "second")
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
def test_a_wrong_key_is_refused(daskgbm, tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    assert message in daskgbm("plan", "data", "--config", "job.yaml", status=2)


def test_tomorrows_model_reports_what_its_export_gives_on_new_levels_and_ranges(daskgbm, tmp_path):
    new = labelled(mixed(seed=1))
    new = new.assign(a=new.a * 7 + 3, city=new.city.replace({"Oslo": "Bern", "Lima": "Aba"}))
    write(labelled(mixed()), tmp_path / "old")
    write(new, tmp_path / "new", 2)
    daskgbm("train", "old", "--label", "y", "--out", "a", "--rounds", 4, "-p", "objective=binary:logistic")
    flags = ["--init-model", "a", "--valid-where", "count < 10", "-p", "eval_metric=auc,logloss", "--rounds", 4]
    daskgbm("train", "new", "--label", "y", "--out", "b", *flags)

    booster, valid = xgboost.Booster(model_file=tmp_path / "b/model.ubj"), new[new["count"] < 10]
    scores, truth = booster.inplace_predict(features(valid)), valid.y == "yes"
    expected = pytest.approx({"auc": roc_auc_score(truth, scores), "logloss": log_loss(truth, scores)}, abs=1e-5)
    assert {name: values[-1] for name, values in record(tmp_path / "b")["history"]["valid"].items()} == expected
    flags = ["--where", "count < 10", "--metric", "auc,logloss", "--json", "--out", "scores/b.json"]
    printed = daskgbm("evaluate", "b", "new", *flags)
    assert json.loads(printed) == json.loads((tmp_path / "scores/b.json").read_text()) == expected

    schemas = (json.loads(xgboost.Booster(model_file=tmp_path / own / "model.ubj").attr("daskgbm")) for own in "ab")
    before, after = (schema["features"][-1]["levels"] for schema in schemas)
    assert (booster.num_boosted_rounds(), after) == (8, [*before, "Aba", "Bern"])
