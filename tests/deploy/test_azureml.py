"""The Azure ML files, checked offline. No client and no credential is constructed."""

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
from tests.faults import read_record
from tests.helpers import assert_same_predictions, free_port, mixed_table, train_plain, write_parquet, xgboost_features

FOLDER = Path(__file__).parents[2] / "deploy/azureml"
PLACEHOLDER = re.compile(r"\$\{\{\w+\.(\w+)\}\}")
HEAD_DELAY_SECONDS = 6


@pytest.fixture
def ml():
    return pytest.importorskip("azure.ai.ml", reason="needs azure-ai-ml")


def render_command(component, **values):
    """Return a component's command as Azure ML fills it in. An optional input has to stand inside ``$[[ ]]``."""
    definition = yaml.safe_load((FOLDER / component).read_text())
    defaults = {name: spec["default"] for name, spec in definition["inputs"].items() if "default" in spec}
    values = defaults | values

    def keep_if_provided(match):
        return match[1] if all(name in values for name in PLACEHOLDER.findall(match[1])) else ""

    command = re.sub(r"\$\[\[(.*?)\]\]", keep_if_provided, definition["command"])
    return PLACEHOLDER.sub(lambda match: str(values[match[1]]), command)


def run_on_nodes(command, nodes=3):
    """Run the command once for each node, with Azure ML's variables. Return the statuses and the outputs, by rank.

    The head starts last, when the other nodes are already waiting for it.
    """
    common_environment = os.environ | {
        "WORLD_SIZE": str(nodes),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "AZUREML_RUN_ID": "1",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }

    def start_node(rank):
        environment = common_environment | {"NODE_RANK": str(rank), "RANK": str(rank)}
        return subprocess.Popen(
            ["bash", "-c", command], env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    followers = [start_node(rank) for rank in range(1, nodes)]
    if followers:
        time.sleep(HEAD_DELAY_SECONDS)
    processes = [start_node(0), *followers]
    outputs = [process.communicate()[0] for process in processes]
    return [process.returncode for process in processes], outputs


@pytest.mark.parametrize("name", ["quantize.yml", "train.yml", "evaluate.yml", "predict.yml"])
def test_components_validate(ml, name):
    component = ml.load_component(FOLDER / name)
    result = component._validate()
    assert (result.passed, result._warnings) == (True, [])
    assert (component.distribution.type, component.distribution.process_count_per_instance) == ("pytorch", 1)


def test_the_submitted_pipeline_and_environment_are_valid(ml, tmp_path):
    submit = runpy.run_path(str(FOLDER / "submit.py"))
    uri = "azureml://datastores/d/paths/"
    arguments = [f"--{name}=x" for name in ("subscription", "resource-group", "workspace", "compute", "label")]
    arguments += [f"--{name}={uri}{name}" for name in ("train", "valid", "run", "tls-key")]
    submitted_job = submit["build_pipeline"](submit["parse_options"](arguments))
    quantizing_job = submit["build_pipeline"](submit["parse_options"]([*arguments, "--cpu-compute=cheap"]))

    for job in (ml.load_job(FOLDER / "pipeline.yml"), submitted_job, quantizing_job):
        result = job._validate()
        step = job.jobs["train"]
        assert (result.passed, result._warnings) == (True, [])
        assert (step.resources.instance_count, step.resources.shm_size) == (3, "4g")
        assert step.environment_variables["DATASET_MOUNT_BLOCK_FILE_CACHE_ENABLED"] == "false"
    submitted_steps = submitted_job._to_rest_object().properties.jobs
    assert list(submitted_steps) == ["train", "evaluate", "predict"]
    assert submitted_steps["train"]["inputs"]["data"]["value"] == "${{parent.inputs.train}}"
    quantizing_steps = quantizing_job._to_rest_object().properties.jobs
    assert quantizing_steps["quantize"]["computeId"] == "cheap"
    assert quantizing_steps["train"]["inputs"]["data"]["value"] == "${{parent.jobs.quantize.outputs.quantized}}"
    assert (submitted_job.outputs["run"].path, submitted_job.outputs["run"].mode) == (f"{uri}run", "rw_mount")

    build = submit["build_environment"](tmp_path).build
    dockerfile = Path(build.path, build.dockerfile_path).read_text()
    copied = [name for line in re.findall(r"^COPY (.*) \S+$", dockerfile, re.M) for name in line.split()]
    assert copied
    assert [name for name in copied if not (tmp_path / name).exists()] == []


@pytest.mark.timeout(480)
@pytest.mark.slow
def test_the_components_commands_train_resume_evaluate_and_predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "key.pem").write_text(generate_key())
    (tmp_path / "params.yml").write_text("max_depth: 3\ndevice: cpu\n")
    run = tmp_path / "run"
    run.mkdir()
    data = write_parquet(mixed_table().rename(columns={"y": "the label"}), tmp_path / "my data", 3)
    inputs = {"data": data, "valid": data, "label": "the label", "run": run, "params": tmp_path / "params.yml"}

    statuses, outputs = run_on_nodes(render_command("train.yml", **inputs, rounds=3, tls_key=tmp_path / "key.pem"))
    assert statuses == [0, 0, 0], outputs
    assert all("scratch in" in output for output in outputs)
    assert (read_record(run)["workers"], read_record(run)["rounds"]) == (3, 3)

    statuses, outputs = run_on_nodes(render_command("train.yml", **inputs, rounds=6, options="--exclude nothing"))
    assert statuses == [2, 2, 2], outputs
    assert "--overwrite" in outputs[0]

    statuses, outputs = run_on_nodes(render_command("train.yml", **inputs, rounds=6))
    assert statuses[0] == 0, outputs
    assert "Resuming after 3 rounds" in outputs[0]
    booster = xgboost.Booster(model_file=run / "model.ubj")
    assert_same_predictions(booster, train_plain({"max_depth": 3}, mixed_table(), 6), xgboost_features(mixed_table()))

    statuses, outputs = run_on_nodes(render_command("evaluate.yml", run=run, data=data, metrics="scores"), nodes=1)
    assert statuses == [0], outputs
    expected_mae = (booster.inplace_predict(xgboost_features(mixed_table())) - mixed_table().y).abs().mean()
    assert json.loads((tmp_path / "scores/metrics.json").read_text())["mae"] == pytest.approx(expected_mae, rel=1e-5)

    command = render_command("predict.yml", run=run, data=data, predictions="out", options="--keep a")
    statuses, outputs = run_on_nodes(command, nodes=1)
    assert statuses == [0], outputs
    assert pd.read_parquet(tmp_path / "out").a.tolist() == mixed_table().a.tolist()


@pytest.mark.slow
def test_one_node_quantizes_for_the_training_step_with_the_same_configuration(tmp_path):
    (tmp_path / "params.yml").write_text("max_depth: 3\nmax_bin: 32\ndevice: cpu\ntier: disk\nexclude: [b]\n")
    data = write_parquet(mixed_table(), tmp_path / "my data", 3)
    quantized = tmp_path / "quantized"
    quantized.mkdir()
    shared = {"params": tmp_path / "params.yml"}
    command = render_command("quantize.yml", data=data, valid=data, label="y", quantized=quantized, **shared)
    statuses, outputs = run_on_nodes(command, nodes=1)
    assert statuses == [0], outputs

    run = tmp_path / "run"
    statuses, outputs = run_on_nodes(render_command("train.yml", data=quantized, run=run, rounds=3, **shared), nodes=2)
    assert statuses == [0, 0], outputs
    assert list(read_record(run)["history"]) == ["valid"]
    frame = mixed_table().drop(columns="b")
    expected = train_plain({"max_depth": 3, "max_bin": 32}, frame, 3)
    assert_same_predictions(xgboost.Booster(model_file=run / "model.ubj"), expected, xgboost_features(frame))
