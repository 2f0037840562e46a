"""The Azure ML files, offline. No client and no credential is constructed."""

import json
import os
import re
import runpy
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import xgboost
import yaml

from daskgbm.launching.tls import generate_key
from tests.faults import record
from tests.helpers import assert_same_predictions, features, free_port, mixed, plain, write

FOLDER = Path(__file__).parents[2] / "deploy/azureml"


@pytest.fixture
def ml():
    return pytest.importorskip("azure.ai.ml", reason="needs azure-ai-ml")


def rendered(component, **values):
    """The command as Azure ML fills it in. An optional input has to stand inside ``$[[ ]]``."""
    definition = yaml.safe_load((FOLDER / component).read_text())
    values = {name: spec["default"] for name, spec in definition["inputs"].items() if "default" in spec} | values
    placeholder = re.compile(r"\$\{\{\w+\.(\w+)\}\}")

    def optional(match):
        return match[1] if all(name in values for name in placeholder.findall(match[1])) else ""

    command = re.sub(r"\$\[\[(.*?)\]\]", optional, definition["command"])
    return placeholder.sub(lambda match: str(values[match[1]]), command)


def on_nodes(command, count=3):
    """Each node's status and output. The head starts last, once the others are waiting for it."""
    shared = {
        "WORLD_SIZE": str(count),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "AZUREML_RUN_ID": "1",
    }
    environment, nodes = os.environ | shared | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}, []
    for rank in reversed(range(count)):
        time.sleep(6 * (rank == 0 and count > 1))
        own = environment | {"NODE_RANK": str(rank), "RANK": str(rank)}
        nodes.append(subprocess.Popen(["bash", "-c", command], env=own, stdout=-1, stderr=subprocess.STDOUT, text=True))
    return [(node.communicate()[0], node.returncode)[::-1] for node in reversed(nodes)]


@pytest.mark.parametrize("name", ["train.yml", "evaluate.yml", "predict.yml"])
def test_components_validate(ml, name):
    component = ml.load_component(FOLDER / name)
    result = component._validate()
    assert (result.passed, result._warnings) == (True, [])
    assert (component.distribution.type, component.distribution.process_count_per_instance) == ("pytorch", 1)


def test_the_pipeline_and_the_environment_as_submitted(ml, tmp_path):
    submit = runpy.run_path(str(FOLDER / "submit.py"))
    uri = "azureml://datastores/d/paths/"
    arguments = [f"--{name}=x" for name in ("subscription", "resource-group", "workspace", "compute", "label")]
    arguments += [f"--{name}={uri}{name}" for name in ("train", "valid", "run", "tls-key")]
    for job in (ml.load_job(FOLDER / "pipeline.yml"), submit["pipeline"](submit["parse"](arguments))):
        result, step = job._validate(), job.jobs["train"]
        assert (result.passed, result._warnings) == (True, [])
        assert (step.resources.instance_count, step.resources.shm_size) == (3, "4g")
        assert step.environment_variables["DATASET_MOUNT_BLOCK_FILE_CACHE_ENABLED"] == "false"
    assert list(job.jobs) == ["train", "evaluate", "predict"]
    assert (job.outputs["run"].path, job.outputs["run"].mode) == (f"{uri}run", "rw_mount")

    build = submit["environment"](tmp_path).build
    dockerfile = Path(build.path, build.dockerfile_path).read_text()
    copied = [name for line in re.findall(r"^COPY (.*) \S+$", dockerfile, re.M) for name in line.split()]
    assert [name for name in copied if (tmp_path / name).exists()] == copied != []


@pytest.mark.timeout(480)
def test_the_components_own_command_lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "key.pem").write_text(generate_key())
    (tmp_path / "params.yml").write_text("max_depth: 3\ndevice: cpu\n")
    (run := tmp_path / "run").mkdir()
    data = write(mixed().rename(columns={"y": "the label"}), tmp_path / "my data", 3)
    inputs = {"data": data, "valid": data, "label": "the label", "run": run, "params": tmp_path / "params.yml"}

    outcomes = on_nodes(rendered("train.yml", **inputs, rounds=3, tls_key=tmp_path / "key.pem"))
    assert [status for status, _ in outcomes] == [0, 0, 0], outcomes
    assert all("scratch in" in output for _, output in outcomes)
    assert (record(run)["workers"], record(run)["rounds"]) == (3, 3)

    (status, output), *others = on_nodes(rendered("train.yml", **inputs, rounds=6, options="--exclude nothing"))
    assert ([status, *(status for status, _ in others)], "--overwrite" in output) == ([2, 2, 2], True)

    (status, output), *_ = on_nodes(rendered("train.yml", **inputs, rounds=6))
    assert (status, "Resuming after 3 rounds" in output) == (0, True)
    booster = xgboost.Booster(model_file=run / "model.ubj")
    assert_same_predictions(booster, plain({"max_depth": 3}, mixed(), 6), features(mixed()))

    ((status, output),) = on_nodes(rendered("evaluate.yml", run=run, data=data, metrics="scores"), 1)
    assert status == 0, output
    error = (booster.inplace_predict(features(mixed())) - mixed().y).abs().mean()
    assert json.loads((tmp_path / "scores/metrics.json").read_text())["mae"] == pytest.approx(error, rel=1e-5)

    ((status, output),) = on_nodes(
        rendered("predict.yml", run=run, data=data, predictions="out", options="--keep a"), 1
    )
    assert status == 0, output
    assert pd.read_parquet(tmp_path / "out").a.tolist() == mixed().a.tolist()
