"""The command as a user runs it: in its own process, with its own cluster."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.helpers import COMMAND, features, mixed, plain, run, survivors, write


@pytest.fixture
def data(tmp_path):
    return write(mixed(), tmp_path / "data", 3)


def test_train_then_predict(data, tmp_path):
    (tmp_path / "params.yaml").write_text("max_depth: 2\nlearning_rate: 0.9\n")
    options = ["--config", "params.yaml", "-p", "eta=0.2", "-p", "eval_metric=mae,rmse", "--valid", data]
    done = run(
        "train", "data/*.parquet", "--label", "y", "--out", "run", "--rounds", 4, "--workers", 2, *options, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert "Trained 4 rounds on 3,000 rows. valid-mae:" in done.stdout
    assert [line[:12] for line in done.stderr.splitlines()] == ["Using device"]

    done = run("predict", "run", "data", "--out", "scores", "--keep", "count", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    scores = pd.concat(map(pd.read_parquet, sorted((tmp_path / "scores").iterdir())))
    assert scores["count"].tolist() == mixed()["count"].tolist()
    expected = plain({"max_depth": 2, "eta": 0.2}, mixed(), 4).inplace_predict(features(mixed()))
    np.testing.assert_allclose(scores.prediction, expected, atol=1e-5)
    assert "--overwrite" in run("predict", "run", "data", "--out", "scores", cwd=tmp_path).stderr


def test_plan_as_json_on_a_running_cluster(client, data):
    done = run("plan", data, "--label", "y", "--json", "--tier", "disk", "--scheduler", client.scheduler.address)
    plan = json.loads(done.stdout)
    assert (plan["tier"], plan["reason"]) == ("disk", "as asked.")
    assert sum(worker["rows"] for worker in plan["workers"]) == 3000
    assert all(w["ram_bytes"] > w["disk_bytes"] > w["vram_bytes"] == 0 for w in plan["workers"])


def test_a_run_is_replaced_only_when_asked(client, data, tmp_path):
    command = ["train", data, "--label", "y", "--out", tmp_path / "run", "--scheduler", client.scheduler.address]
    assert run(*command, "--rounds", 2).returncode == 0
    model = (tmp_path / "run/model.ubj").read_bytes()
    for wrong in (["-p", "eta=0.1"], ["--overwrite", "--exclude", "nothing"]):
        assert run(*command, *wrong).returncode == 2
        assert (tmp_path / "run/model.ubj").read_bytes() == model
    assert run(*command, "--rounds", 1, "--overwrite").returncode == 0
    assert xgboost.Booster(model_file=tmp_path / "run/model.ubj").num_boosted_rounds() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "citty", "--device", "cpu", "--workers", "2"], "Did you mean 'city'?"),
        (["--label", "y", "--device", "cpu", "--memory-limit", "100MiB"], "Cannot fit"),
        (["--label", "y", "-p", "max_dept=3"], "Did you mean 'max_depth'?"),
        (["--label", "y", "--device", "cuda"], "has no usable GPU"),
    ],
)
def test_wrong_input_gives_one_message_and_leaves_nothing(data, tmp_path, options, message):
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch), "CUDA_VISIBLE_DEVICES": ""}
    done = run("train", data, "--out", tmp_path / "run", *options, env=environment)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("Error: ")
    assert message in done.stderr
    assert len(done.stderr.splitlines()) <= 2
    assert not [*scratch.iterdir(), *tmp_path.glob("run"), *survivors(scratch)]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_scratch_disk_that_fills_up(tmp_path, suffix):
    """A limit on file size fails the writes of the cache, and of the spill, as a full disk does."""
    frame = pd.DataFrame(np.random.default_rng(0).integers(9, size=(200_000, 100))).add_prefix("x")
    getattr(frame, f"to_{suffix}")(data := tmp_path / f"t.{suffix}", index=False)
    options = ["--tier", "disk", "--memory-limit", "500MiB", "--workers", "2", "--device", "cpu"]
    scratch = tmp_path / "scratch"
    arguments = ["train", data, "--label", "x0", "--out", tmp_path / "run", "--scratch", scratch, *options]
    done = subprocess.run(
        ["sh", "-c", 'ulimit -f 2048; exec "$@"', "sh", *COMMAND, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stderr.startswith("Error: The scratch disk of worker"), done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not [*scratch.iterdir(), *tmp_path.glob("run/model*")]


def test_progress_bars_on_a_terminal(client, data, tmp_path):
    ours, theirs = pty.openpty()
    command = [
        *COMMAND,
        "train",
        data,
        "--label",
        "y",
        "--out",
        tmp_path / "run",
        "--scheduler",
        client.scheduler.address,
    ]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert all(word in shown for word in (b"Surveying", b"Reading", b"Boosting", b"100/100"))


def test_a_script_needs_no_client_and_no_main_guard(data, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import sys, daskgbm\n"
        "assert 'xgboost' not in sys.modules\n"
        "result = daskgbm.train(None, {}, daskgbm.Dataset(sys.argv[1], label='y'), 2)\n"
        "print(result, len(daskgbm.predict(None, result, daskgbm.Dataset(sys.argv[1])).compute()))\n"
    )
    done = subprocess.run([sys.executable, script, data], capture_output=True, text=True)
    assert done.stdout == "<daskgbm.Result: 2 rounds on 3,000 rows> 3000\n", done.stderr
