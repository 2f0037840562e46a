"""The names of a quantized dataset's files, and refusing those files wherever raw rows are needed."""

import posixpath
import re
from collections.abc import Iterable

from daskgbm.data.core.files import File
from daskgbm.errors import InputError

MANIFEST = "quantized.json"
#: This file records the progress while a dataset is being written.
UNFINISHED = "quantized-unfinished.json"
#: The name has the dataset's index, the index of the file's first split, and random digits.
ROWS_FILE = re.compile(r"rows-\d+-\d+-[0-9a-f]{8}\.arrows")


def refuse_quantized_files(files: Iterable[File]) -> None:
    """Raise `InputError` if any of the files belongs to a quantized dataset."""
    for file in files:
        folder, name = posixpath.split(file.url)
        if name == UNFINISHED or ROWS_FILE.fullmatch(name):
            raise InputError(
                f"{folder} holds a quantized dataset, which has bin codes in place of the values, so only training can "
                "use it. To train on it, give that folder as the only path of the training set, with no `label=`, from "
                f"a process that can read its {MANIFEST}. For anything else, use the original data."
            )
