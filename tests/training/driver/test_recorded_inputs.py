"""Which storage options read the model of a warm start, and how a trial records the seed of its holdout."""

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from typer.testing import CliRunner

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.cli.app import app
from daskgbm.training.config.options import TrainOptions
from daskgbm.training.config.request import TrainRequest
from tests.faults import read_record
from tests.helpers import CPU, mixed_table, train_plain, write_parquet, xgboost_features

FRAME = mixed_table(400)


class Vault(MemoryFileSystem):
    """A store in memory in which reading from a bucket needs the bucket's name as the key."""

    protocol = "vault"

    def __init__(self, key=None):
        super().__init__()
        self.key = key

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("vault://"))

    def cat_file(self, path, *arguments, **options):
        if self._strip_protocol(path).split("/")[1] != self.key:
            raise PermissionError("wrong key")
        return super().cat_file(path, *arguments, **options)


@pytest.fixture
def earlier():
    """Store a model at vault://models/stock.ubj, and return it."""
    fsspec.register_implementation("vault", Vault, clobber=True)
    booster = train_plain({}, FRAME, 2)
    Vault().pipe_file("/models/stock.ubj", bytes(booster.save_raw("ubj")))
    yield booster
    Vault().rm("/models", recursive=True)


def test_train_reads_the_earlier_model_with_the_storage_options(client, earlier):
    options = {"xgb_model": "vault://models/stock.ubj", "storage_options": {"key": "models"}}
    result = daskgbm.train(client, CPU, Dataset(FRAME, label="y"), 1, **options)
    rows = xgboost_features(FRAME)
    first_rounds = result.booster.inplace_predict(rows, iteration_range=(0, 2))
    np.testing.assert_allclose(first_rounds, earlier.inplace_predict(rows), atol=1e-6)


@pytest.mark.parametrize(
    ("data_key", "explicit_key", "out"),
    [
        ("models", None, None),
        ("data", "models", None),
        ("data", "models", "vault://models/run"),
        ("data", "models", "memory://run"),
        # Here the explicit options are meant for the run folder alone.
        ("models", "runs", "vault://runs/run"),
        ("models", "runs", "memory://run"),
    ],
)
def test_explicit_options_come_first_unless_they_are_for_the_run_folder(earlier, data_key, explicit_key, out):
    data = Dataset("vault://data/train.parquet", label="y", storage_options={"key": data_key})
    options = {"key": explicit_key} if explicit_key else None
    train_options = TrainOptions(xgb_model="vault://models/stock.ubj", storage_options=options, out=out)
    request = TrainRequest.build(CPU, data, 1, train_options)
    assert request.init_model.rounds == 2


def test_a_trial_records_the_seed_of_its_prepared_holdout(client, tmp_path):
    data = Dataset(write_parquet(FRAME, tmp_path / "data"), label="y")
    trial = tmp_path / "trial"
    with daskgbm.prepare(client, CPU | {"seed": 7}, data, valid_fraction=0.3) as prepared:
        daskgbm.train(client, CPU, prepared, 2, out=trial)
    with pytest.raises(InputError, match="valid_seed was 7 and is now 0"):
        daskgbm.train(client, CPU, data, 4, valid_fraction=0.3, out=trial)

    command = ["train", "--config", trial / "run.yaml", "--out", tmp_path / "again"]
    CliRunner().invoke(app, [*map(str, command), "--scheduler", client.scheduler.address], catch_exceptions=False)
    assert read_record(tmp_path / "again")["history"] == read_record(trial)["history"]
