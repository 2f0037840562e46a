"""Two commands that write to one output folder, and what a killed command leaves in that folder."""

import os
import shutil
import signal
import subprocess
import sys

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pytest

from daskgbm import DaskGBMError, Dataset, InputError
from daskgbm.data.dataset import get_spec
from daskgbm.events import Listener
from daskgbm.model.scorer import OutputKinds
from daskgbm.prediction import from_files
from daskgbm.prediction.request import PredictRequest
from daskgbm.prediction.writer import PredictionWriter
from tests.faults import FaultInjector
from tests.helpers import mixed_table, run_cli, train_plain, write_parquet

BOOSTER = train_plain({}, mixed_table(), 2)
IDS = {"first": list(range(300)), "second": list(range(1000, 1200))}
#: This script runs the command, and kills itself right after the first call of the method that replaces {0}.
SELF_KILLING_SCRIPT = """import os, signal
from fsspec.implementations.local import LocalFileSystem
from daskgbm.cli.app import main
from daskgbm.reporting.progress import ProgressDisplay
method = {0}
{0} = lambda *arguments: (method(*arguments), os.kill(os.getpid(), signal.SIGKILL))
main()
"""


@pytest.fixture
def command(client, tmp_path):
    """Write the model and the datasets, and return a function that gives the arguments to predict for a dataset."""
    BOOSTER.save_model(tmp_path / "model.ubj")
    for name, ids in IDS.items():
        write_parquet(mixed_table(len(ids)).assign(id=ids), tmp_path / name, 4)
    options = ["--out", tmp_path / "out", "--keep", "id", "--scheduler", client.scheduler.address, "--device", "cpu"]
    return lambda name: ["predict", tmp_path / "model.ubj", tmp_path / name, *options]


@pytest.fixture
def predict(client, tmp_path, command):
    """Return a function that does in this process what the command does."""

    def write_predictions(name, listener=None, writer=None, overwrite=False):
        writer = writer or PredictionWriter(tmp_path / "out", {}, overwrite=overwrite)
        request = PredictRequest(BOOSTER, ["id"], OutputKinds(), "cpu")
        job = from_files.plan_prediction(client, get_spec(Dataset(tmp_path / name), "data"), request)
        return writer.write(client, job, listener or Listener())

    return write_predictions


def assert_holds_predictions_for(folder, name):
    assert pd.read_parquet(folder).id.tolist() == IDS[name]
    assert dd.read_parquet(folder).id.compute(scheduler="sync").tolist() == IDS[name]


def kill_after(method, arguments):
    script = SELF_KILLING_SCRIPT.format(method)
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert process.returncode == -signal.SIGKILL, process.stderr


@pytest.mark.slow
def test_a_second_command_is_refused_while_the_first_writes(command, predict, tmp_path):
    processes = []

    def run_second_command():
        processes.append(run_cli(*command("second"), "--overwrite"))

    predict("first", FaultInjector({"Predicting": run_second_command}))

    (second,) = processes
    assert second.returncode == 2
    assert f"{tmp_path / 'out'} is being written by process {os.getpid()}" in second.stderr
    assert_holds_predictions_for(tmp_path / "out", "first")
    assert not list(tmp_path.glob("out/.*"))


def test_a_folder_that_was_filled_in_the_meantime_is_not_replaced(predict, tmp_path):
    late_writer = PredictionWriter(tmp_path / "out", {}, overwrite=False)
    predict("first")
    with pytest.raises(InputError, match="already holds predictions"):
        predict("second", writer=late_writer)
    assert_holds_predictions_for(tmp_path / "out", "first")


def test_a_writer_that_lost_its_lock_leaves_its_successors_rows(predict, tmp_path):
    def take_over():
        (tmp_path / "out/.writer.json").unlink()
        predict("second")

    with pytest.raises(DaskGBMError, match=r"taken over|Cannot write"):
        predict("first", FaultInjector({"Predicting": take_over}))
    assert_holds_predictions_for(tmp_path / "out", "second")


@pytest.mark.slow
def test_a_killed_command_leaves_the_earlier_predictions_readable(command, predict, tmp_path):
    predict("first")
    kill_after("ProgressDisplay.advance", [*command("second"), "--overwrite"])
    assert list(tmp_path.glob("out/.daskgbm-*/*"))
    assert_holds_predictions_for(tmp_path / "out", "first")

    predict("second", overwrite=True)
    assert_holds_predictions_for(tmp_path / "out", "second")
    assert not list(tmp_path.glob("out/.*"))


@pytest.mark.slow
def test_half_published_predictions_cannot_be_read(command, predict, tmp_path):
    kill_after("LocalFileSystem.mv", command("first"))
    with pytest.raises(pa.ArrowInvalid, match="Parquet"):
        pd.read_parquet(tmp_path / "out")
    with pytest.raises(pa.ArrowInvalid, match="Parquet"):
        dd.read_parquet(tmp_path / "out").compute(scheduler="sync")

    predict("first")
    assert_holds_predictions_for(tmp_path / "out", "first")


def test_an_earlier_versions_staging_folder_is_removed_and_other_hidden_files_stay(predict, tmp_path):
    staging = tmp_path / "out/.daskgbm-0123abcd"
    staging.mkdir(parents=True)
    shutil.copy(tmp_path / "second/part-0.parquet", staging / "predictions-000000.parquet")
    (tmp_path / "out/.gitignore").write_text("*")
    predict("first")
    assert_holds_predictions_for(tmp_path / "out", "first")
    assert [path.name for path in tmp_path.glob("out/.*")] == [".gitignore"]
