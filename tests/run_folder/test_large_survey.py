"""A large survey is written once beside the checkpoints, and not into each of them."""

import json
import zipfile

import pytest

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.run_folder import checkpoint_files
from daskgbm.storage.store import Store
from tests.helpers import CPU, mixed_table, write_parquet


@pytest.fixture
def train(client, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_files, "MAX_EMBEDDED_SURVEY_BYTES", 100)
    data = Dataset(write_parquet(mixed_table(300), tmp_path / "data", 3), label="y")

    def train(rounds, **options):
        options = {"out": tmp_path / "run", "checkpoint_every": 1} | options
        return daskgbm.train(client, CPU | options.pop("params", {}), data, rounds, **options)

    return train


def test_the_survey_is_written_once_and_the_run_resumes(train, tmp_path, monkeypatch):
    written_names = []
    write = Store.write
    monkeypatch.setattr(
        Store, "write", lambda self, name, content: written_names.append(name) or write(self, name, content)
    )
    train(3)

    survey_name, copy_name = [name for name in written_names if "survey" in name]
    with zipfile.ZipFile(tmp_path / "run/checkpoints/round-00000003.zip") as archive:
        assert sorted(archive.namelist()) == ["booster.ubj", "state.json", "survey.sha256"]
        assert survey_name == f"checkpoints/survey-{archive.read('survey.sha256').decode()[:16]}.json"
        assert copy_name == survey_name.replace(".json", "-copy.json")
        assert json.loads(archive.read("state.json"))["format"] == 2
    assert train(5).booster.get_dump() == train(5, out=tmp_path / "other").booster.get_dump()


def test_a_run_resumes_unless_both_copies_are_damaged_and_overwriting_removes_them(train, tmp_path):
    def damage(path):
        path.write_bytes(path.read_bytes().replace(b"Oslo", b"Osla"))

    train(1)
    copies = set((tmp_path / "run/checkpoints").glob("survey-*"))
    for rounds, path in enumerate(copies, 2):
        damage(path)
        assert train(rounds).booster.num_boosted_rounds() == rounds  # This also writes both copies again.

    for path in copies:
        damage(path)
    with pytest.warns(UserWarning, match="missing or damaged"), pytest.raises(InputError, match="no intact checkpoint"):
        train(4)

    train(1, overwrite=True, params={"max_bin": 16})
    assert not any(path.exists() for path in copies)
