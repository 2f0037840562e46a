"""A file that changes after it was inspected is never read as if it were the same."""

import gzip
import os
import pickle
import shutil

import fsspec
import numpy as np
import pandas as pd
import pytest

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.data.core.kinds import Kind
from daskgbm.training.preprocessing.surveyor import Surveyor
from tests.helpers import CPU, open_source, read_source, train_plain

#: A file of this many rows is too large to be checksummed whole.
LARGE = 150_000
FORMATS = {
    "t.parquet": lambda frame: frame.to_parquet(compression=None, use_dictionary=False),
    "t.csv": lambda frame: frame.to_csv(index=False).encode(),
    "t.csv.gz": lambda frame: gzip.compress(frame.to_csv(index=False).encode(), 0, mtime=0),
    "t.libsvm": lambda frame: "".join(f"{y} 0:{x}\n" for x, y in zip(frame.x, frame.y, strict=True)).encode(),
}


def make_versions(name, rows):
    """Return two files of equal size, rows and statistics, in which two labels have changed places."""
    first = pd.DataFrame({"x": np.arange(rows), "y": np.arange(rows) % 2})
    second = first.copy()
    changed_row = rows // 3
    second.loc[changed_row : changed_row + 1, "y"] = 1 - second.y
    contents = FORMATS[name](first), FORMATS[name](second)
    assert len(contents[0]) == len(contents[1])
    return contents


def write_old_file(path, content):
    """Write a file with an old modification time, so that a later write changes the time on any filesystem."""
    path.write_bytes(content)
    os.utime(path, (1e9, 1e9))
    return path


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("rows", [100, LARGE])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_file_with_other_content_is_refused(tmp_path, name, rows, in_place):
    first, second = make_versions(name, rows)
    path = write_old_file(tmp_path / name, first)
    source = open_source(path)
    written = path if in_place else tmp_path / "new"
    written.write_bytes(second)
    written.replace(path)
    with pytest.raises(InputError, match=f"{name} changed while it was being read"):
        read_source(source)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
@pytest.mark.parametrize("truncated", [True, False])
@pytest.mark.slow
def test_a_change_in_the_middle_of_a_read_is_refused(tmp_path, name, truncated):
    first, second = make_versions(name, 700_000)
    path = write_old_file(tmp_path / name, first)
    pieces = open_source(path).read(dict.fromkeys("xy", Kind.NUMBER))
    next(pieces)
    path.write_bytes(second[:999] if truncated else second)
    with pytest.raises(InputError, match="changed while it was being read"):
        list(pieces)


def test_a_small_file_that_is_written_again_with_the_same_content_is_read(tmp_path):
    content, _ = make_versions("t.parquet", 100)
    path = write_old_file(tmp_path / "t.parquet", content)
    source = open_source(path)
    path.write_bytes(content)
    assert read_source(source).num_rows == 100


def test_another_machine_may_have_its_own_copy_but_no_other_file(tmp_path, monkeypatch):
    content, _ = make_versions("t.parquet", LARGE)
    path = write_old_file(tmp_path / "t.parquet", content)
    source = pickle.loads(pickle.dumps(open_source(path)))
    path.chmod(0o600)
    assert read_source(source).num_rows == LARGE

    monkeypatch.setattr("socket.gethostname", lambda: "another-node")
    shutil.copy(path, tmp_path / "copy").replace(path)
    assert read_source(source).num_rows == LARGE

    path.write_bytes(FORMATS["t.parquet"](pd.read_parquet(path) + 1))
    with pytest.raises(InputError, match="changed while it was being read"):
        read_source(source)


def test_machines_cloned_from_one_image_may_each_have_a_copy(tmp_path, monkeypatch):
    """Such machines have the same host name and the same device numbers."""
    content, _ = make_versions("t.parquet", LARGE)
    boot_id = tmp_path / "boot_id"
    monkeypatch.setattr("daskgbm.storage.local_identity._BOOT_ID", boot_id)
    boot_id.write_text("first")
    path = write_old_file(tmp_path / "t.parquet", content)
    source = open_source(path)
    boot_id.write_text("second")
    shutil.copy(path, tmp_path / "copy").replace(path)
    assert read_source(source).num_rows == LARGE


def test_a_run_resumes_after_a_large_file_was_copied_again(client, tmp_path, notices):
    content, _ = make_versions("t.parquet", LARGE)
    path = write_old_file(tmp_path / "t.parquet", content)
    data = Dataset(path, label="y")
    daskgbm.train(client, CPU, data, 1, out=tmp_path / "run")
    shutil.copy(path, tmp_path / "copy").replace(path)
    assert daskgbm.train(client, CPU, data, 2, out=tmp_path / "run").booster.num_boosted_rounds() == 2
    assert "Resuming after 1 round" in notices.getvalue()


def test_a_store_without_etags_is_checked_by_the_footer(tmp_path):
    memory = fsspec.filesystem("memory")
    frame = pd.DataFrame({"x": np.arange(100.0)})
    memory.pipe(f"{tmp_path}/t.parquet", FORMATS["t.parquet"](frame))
    source = open_source(f"memory://{tmp_path}")
    memory.pipe(f"{tmp_path}/t.parquet", FORMATS["t.parquet"](frame + 1))
    with pytest.raises(InputError, match="changed while it was being read"):
        read_source(source)


def test_a_file_replaced_after_the_survey_stops_training(client, tmp_path, monkeypatch):
    frame = pd.DataFrame({"x": np.arange(1000.0), "y": np.arange(1000.0)})
    path = write_old_file(tmp_path / "t.parquet", frame.to_parquet())
    survey = Surveyor.survey

    def survey_and_replace(self, roles):
        result = survey(self, roles)
        frame.assign(x=frame.x + 5000).to_parquet(path)
        return result

    monkeypatch.setattr(Surveyor, "survey", survey_and_replace)
    with pytest.raises(InputError, match=r"t\.parquet changed while it was being read"):
        daskgbm.train(client, CPU, Dataset(path, label="y"), 2)


def test_a_file_replaced_before_lazy_predictions_are_computed_is_refused(tmp_path):
    first, second = make_versions("t.parquet", 100)
    path = write_old_file(tmp_path / "t.parquet", first)
    predictions = daskgbm.predict(None, train_plain({}, pd.read_parquet(path), 1), Dataset(path))
    path.write_bytes(second)
    with pytest.raises(InputError, match="changed while it was being read"):
        predictions.compute(scheduler="sync")
