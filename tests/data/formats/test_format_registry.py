"""A file's format is the user's choice, or else follows from the file's name and first bytes."""

import gzip
from typing import get_args, get_type_hints

import pytest

from daskgbm import Dataset
from daskgbm.cli.options import ReadingFlags
from daskgbm.data.core.files import list_files
from daskgbm.data.dataset import get_spec
from daskgbm.data.formats.registry import FORMATS, detect_format

LIBSVM_TEXT = b"1 0:1 3:2\n"


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("t.pq", b"x,y\n", {}, "parquet"),
        ("t.csv", b"PAR1", {}, "parquet"),
        ("t.csv", LIBSVM_TEXT, {}, "csv"),
        ("t.TSV.gz", gzip.compress(LIBSVM_TEXT), {}, "csv"),
        ("t.svm", LIBSVM_TEXT, {"delimiter": " "}, "csv"),
        ("t.svm", b"1\n", {}, "libsvm"),
        ("t.gz", gzip.compress(LIBSVM_TEXT), {}, "libsvm"),
        ("t.txt", b"x,y\n", {}, "csv"),
        ("t.csv", b"x,y\n", {"format": "libsvm"}, "libsvm"),
    ],
    ids=lambda value: "content" if isinstance(value, bytes) else None,
)
def test_the_format_is_detected(tmp_path, name, content, options, expected):
    (tmp_path / name).write_bytes(content)
    spec = get_spec(Dataset(tmp_path / name, **options), "data")
    (file,) = list_files(spec)
    assert detect_format(file, spec) == expected


def test_the_command_line_offers_every_format():
    choices, _ = get_args(get_type_hints(ReadingFlags)["format"])
    assert list(get_args(choices)) == list(FORMATS)
