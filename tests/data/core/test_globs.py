"""A local glob enters linked folders, as a shell does."""

import glob

import pytest

from daskgbm import InputError
from daskgbm.run_folder.overlap import refuse_overlap
from tests.helpers import open_source, read_source

FILES = ["data/top.csv", "data/a/t.csv", "data/a/deep/t.csv", "disk/b/t.csv", "disk/b/deep/t.csv"]


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    """Each file holds its position in FILES, and data/b is a link to disk/b."""
    monkeypatch.chdir(tmp_path)
    for position, name in enumerate(FILES):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"x,y\n{position},0\n")
    (tmp_path / "data/b").symlink_to(tmp_path / "disk/b")


def read_positions(data):
    """Return the positions in FILES of the files that are read."""
    return sorted(read_source(open_source(data))["x"].to_pylist())


@pytest.mark.parametrize("pattern", ["*/*.csv", "**/*.csv", "**/deep/*.csv", "[!a]/t.csv", "?/*/t.csv", "**/**/t.csv"])
def test_a_glob_matches_what_the_standard_library_does(tmp_path, pattern):
    matches = set(glob.glob(f"data/{pattern}", recursive=True))
    assert any(name.startswith("data/b/") for name in matches)
    assert read_positions(f"data/{pattern}") == sorted(
        FILES.index(name.replace("data/b", "disk/b")) for name in matches
    )


def test_a_linked_partition_keeps_its_key(tmp_path):
    (tmp_path / "data/a").rename("data/year=2023")
    (tmp_path / "data/b").rename("data/year=2024")
    assert read_source(open_source("data/year=*/*.csv")).to_pydict() == {"x": [1, 3], "y": [0, 0], "year": [2023, 2024]}


@pytest.mark.parametrize("target", ["a", "b", ".", ".."])
def test_a_link_to_a_sibling_or_an_ancestor_adds_no_rows(tmp_path, target):
    (tmp_path / "data/latest").symlink_to(target)
    assert read_positions("data/**/*.csv") == [0, 1, 2, 3, 4]
    assert read_positions("data/*/*.csv") == [1, 3]


def test_a_file_that_two_inputs_name_is_refused():
    with pytest.raises(InputError, match="named twice"):
        open_source(["data/*/*.csv", "data/a"])


def test_a_link_into_a_delta_table_is_refused(tmp_path):
    (tmp_path / "disk/_delta_log").mkdir()
    with pytest.raises(InputError, match="is a Delta table"):
        open_source("data/*/*.csv")


def test_two_stars_inside_a_name_are_refused():
    refuse_overlap("out", ["t.csv"], {"the data": ["data/**.csv"]})
    with pytest.raises(InputError, match="must stand alone between slashes"):
        open_source("data/**.csv")


@pytest.mark.parametrize("pattern", ["data/*/*.csv", "data/**/*.csv"])
@pytest.mark.parametrize("name", ["t.csv", "new.csv"])
def test_an_output_cannot_join_a_linked_folder(pattern, name):
    refuse_overlap("disk/b", ["metrics.json"], {"the data": [pattern]})
    with pytest.raises(InputError, match="would replace or become part of the data"):
        refuse_overlap("disk/b", [name], {"the data": [pattern]})
