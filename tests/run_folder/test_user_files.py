"""A run folder replaces neither the user's own files nor an input."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from daskgbm import InputError
from daskgbm.cli.app import app
from daskgbm.run_folder.folder import RunFolder
from tests.faults import read_record
from tests.helpers import mixed_table, train_plain, write_parquet


@pytest.fixture
def train(client, tmp_path, monkeypatch):
    """Return a function that runs ``daskgbm train`` in a folder that holds ``data`` and an empty ``run``."""
    monkeypatch.chdir(tmp_path)
    write_parquet(mixed_table(200), tmp_path / "data")
    Path("run").mkdir()
    options = ["--label", "y", "--device", "cpu", "--scheduler", client.scheduler.address]

    def train(arguments):
        result = CliRunner().invoke(app, ["train", *arguments.split(), *options], catch_exceptions=False)
        assert result.exit_code == 0, result.output

    return train


def read_working_folder():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_the_users_report_and_configuration_are_left_alone(train, notices):
    files = {"run/report.html": "<h1>Mine</h1>", "run/run.yaml": "# Tuned by hand\ndata: data\nrounds: 1\n"}
    for name, text in files.items():
        Path(name).write_text(text)
    for flags, rounds in (("", 1), ("--rounds 2", 2), ("--overwrite", 1)):
        train(f"--config run/run.yaml --out run {flags}")
        assert read_record(Path("run"))["rounds"] == rounds
        assert {name: Path(name).read_text() for name in files} == files
    assert notices.getvalue().count("Leaving your own") == 6

    for name in files:
        Path(name).unlink()
    train("data --out run --rounds 2")
    assert all(Path(name).exists() for name in files)


def test_a_runs_own_files_are_replaced_but_not_a_copy_in_another_folder(train):
    train("data --out first --rounds 1")
    shutil.copy("first/run.yaml", "run/run.yaml")
    copied = Path("run/run.yaml").read_text()
    for rounds in (2, 3):
        train(f"--config run/run.yaml --out run --rounds {rounds}")
    assert Path("run/run.yaml").read_text() == copied

    train("--config first/run.yaml --out first --rounds 2 --overwrite")
    assert yaml.safe_load(Path("first/run.yaml").read_text())["rounds"] == 2
    assert "Finished: 2 rounds" in Path("first/report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "role"),
    [
        ("data --out data", "the training set"),
        ("data --out data/run", "the training set"),
        ("data/* --out data/run", "the training set"),
        ("data --out link/run", "the training set"),
        ("data --valid valid --out valid/run", "the eval set 'valid'"),
        ("data --config run/run.json --out run", "the configuration file"),
        ("data --init-model stock/run.json --out stock", "the earlier model"),
    ],
)
def test_a_run_folder_that_overlaps_an_input_is_refused(train, arguments, role):
    write_parquet(mixed_table(50), Path("valid"))
    Path("link").symlink_to("data")
    Path("run/run.json").write_text(json.dumps({"rounds": 1}))
    Path("stock").mkdir()
    train_plain({}, mixed_table(50), 1).save_model("stock/run.json")
    before = read_working_folder()
    with pytest.raises(InputError, match=f"would replace or become part of {role}"):
        train(f"{arguments} --overwrite")
    assert read_working_folder() == before


def test_a_run_folder_may_lie_beside_the_data_and_inside_an_earlier_run(train):
    train("data/*.parquet --out data --rounds 1")
    train("data/*.parquet --init-model data --out data/next --rounds 1")
    assert read_record(Path("data/next"))["status"] == "finished"


def test_a_model_that_belongs_to_no_run_is_named_in_the_refusal(train):
    Path("run/model.ubj").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"holds 'model.ubj', but no intact checkpoint"):
        train("data --out run")
    assert Path("run/model.ubj").read_bytes() == b"mine"


@pytest.mark.parametrize("text", ['{"id": "7", "name": "Jane Austen"}', "[1, 2]"])
def test_the_users_own_writer_json_is_not_taken_for_a_dead_lock(tmp_path, text):
    (tmp_path / "writer.json").write_text(text)
    with pytest.raises(InputError, match="was not written by daskgbm"), RunFolder(tmp_path):
        pass
    assert (tmp_path / "writer.json").read_text() == text
