"""Two commands on one output folder, and what a killed command leaves there."""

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
from tests.faults import Saboteur
from tests.helpers import mixed, plain, run, write

BOOSTER = plain({}, mixed(), 2)
IDS = {"first": list(range(300)), "second": list(range(1000, 1200))}
#: Runs the command, and kills it right after the first call of a method.
KILLED = """import os, signal
from fsspec.implementations.local import LocalFileSystem
from daskgbm.cli.app import main
from daskgbm.reporting.progress import Display
method = {0}
{0} = lambda *arguments: (method(*arguments), os.kill(os.getpid(), signal.SIGKILL))
main()
"""


@pytest.fixture
def command(client, tmp_path):
    BOOSTER.save_model(tmp_path / "model.ubj")
    for name, ids in IDS.items():
        write(mixed(len(ids)).assign(id=ids), tmp_path / name, 4)
    options = ["--out", tmp_path / "out", "--keep", "id", "--scheduler", client.scheduler.address, "--device", "cpu"]
    return lambda name: ["predict", tmp_path / "model.ubj", tmp_path / name, *options]


@pytest.fixture
def predict(client, tmp_path, command):
    def write_predictions(name, listener=None, output=None, overwrite=False):
        output = output or PredictionWriter(tmp_path / "out", {}, overwrite=overwrite)
        asked = PredictRequest(BOOSTER, ["id"], OutputKinds(), "cpu")
        prepared = from_files.plan_prediction(client, get_spec(Dataset(tmp_path / name), "data"), asked)
        return output.write(client, prepared, listener or Listener())

    return write_predictions


def assert_holds(folder, name):
    assert pd.read_parquet(folder).id.tolist() == IDS[name]
    assert dd.read_parquet(folder).id.compute(scheduler="sync").tolist() == IDS[name]


def kill_after(method, arguments):
    done = subprocess.run([sys.executable, "-c", KILLED.format(method), *arguments], capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr


def test_a_second_command_is_refused_while_the_first_writes(command, predict, tmp_path):
    ended = []
    predict("first", Saboteur({"Predicting": lambda: ended.append(run(*command("second"), "--overwrite"))}))
    assert ended[0].returncode == 2
    assert f"{tmp_path / 'out'} is being written by process {os.getpid()}" in ended[0].stderr
    assert_holds(tmp_path / "out", "first")
    assert not list(tmp_path.glob("out/.*"))


def test_a_folder_that_was_filled_in_the_meantime_is_not_replaced(predict, tmp_path):
    late = PredictionWriter(tmp_path / "out", {}, overwrite=False)
    predict("first")
    with pytest.raises(InputError, match="already holds predictions"):
        predict("second", output=late)
    assert_holds(tmp_path / "out", "first")


def test_a_writer_that_was_taken_for_dead_leaves_its_successors_rows(predict, tmp_path):
    def take_over():
        (tmp_path / "out/.writer.json").unlink()
        predict("second")

    with pytest.raises(DaskGBMError, match=r"taken over|Cannot write"):
        predict("first", Saboteur({"Predicting": take_over}))
    assert_holds(tmp_path / "out", "second")


def test_a_killed_command_leaves_the_earlier_predictions_readable(command, predict, tmp_path):
    predict("first")
    kill_after("Display.advance", [*command("second"), "--overwrite"])
    assert list(tmp_path.glob("out/.daskgbm-*/*"))
    assert_holds(tmp_path / "out", "first")
    predict("second", overwrite=True)
    assert_holds(tmp_path / "out", "second")
    assert not list(tmp_path.glob("out/.*"))


def test_half_published_predictions_are_not_taken_for_whole(command, predict, tmp_path):
    kill_after("LocalFileSystem.mv", command("first"))
    for read in (pd.read_parquet, lambda folder: dd.read_parquet(folder).compute(scheduler="sync")):
        with pytest.raises(pa.ArrowInvalid, match="Parquet"):
            read(tmp_path / "out")
    predict("first")
    assert_holds(tmp_path / "out", "first")


def test_an_earlier_versions_staging_folder_is_removed_and_other_hidden_files_stay(predict, tmp_path):
    (staging := tmp_path / "out/.daskgbm-0123abcd").mkdir(parents=True)
    shutil.copy(tmp_path / "second/part-0.parquet", staging / "predictions-000000.parquet")
    (tmp_path / "out/.gitignore").write_text("*")
    predict("first")
    assert_holds(tmp_path / "out", "first")
    assert [path.name for path in tmp_path.glob("out/.*")] == [".gitignore"]
