"""Any valid path can name input files."""

import os
import zipfile

import fsspec
import pandas as pd
import pytest

from tests.helpers import open_source, read_source

FRAME = pd.DataFrame({"x": [1, 2, 3], "y": [4, 5, 6]})
NAMES = ["a::b", "data:1", "a[1]", "a*", "a?b=c#d", "100% é 日本", " a, b ", "a\nb", "a\\b", "{a}", "$HOME", "file::x"]


@pytest.mark.parametrize("name", [*NAMES, os.fsdecode(b"latin-\xe9")], ids=ascii)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_a_folder_and_a_glob_are_read_under_any_name(tmp_path, monkeypatch, name, suffix):
    monkeypatch.chdir(tmp_path)
    for folder, frame in (("a", -FRAME), ("a1", -FRAME), (name, FRAME)):  # A misread name would match the others.
        (tmp_path / folder).mkdir()
        content = frame.to_parquet() if suffix == "parquet" else frame.to_csv(index=False).encode()
        (tmp_path / folder / f"{folder}.{suffix}").write_bytes(content)
    for location in (name, f"{name}/*.{suffix}", tmp_path / name / f"{name}.{suffix}", f"file://{tmp_path}/{name}"):
        assert read_source(open_source(location)).to_pydict() == FRAME.to_dict("list")


def test_two_colons_in_an_object_key_are_part_of_the_name(tmp_path):
    fsspec.filesystem("memory").pipe(f"{tmp_path}/a::b/t.parquet", FRAME.to_parquet())
    assert read_source(open_source(f"memory://{tmp_path}/a::b")).to_pydict() == FRAME.to_dict("list")


def test_a_chained_url_is_still_a_chain(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("inner/t.csv", FRAME.to_csv(index=False))
    for location in (f"zip://inner/*.csv::{tmp_path}/all.zip", f"zip://inner::file://{tmp_path}/all.zip"):
        assert read_source(open_source(location)).to_pydict() == FRAME.to_dict("list")
