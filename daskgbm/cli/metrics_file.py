"""The file to which ``evaluate --out`` writes the metrics."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from daskgbm.errors import InputError
from daskgbm.run_folder.overlap import refuse_overlap
from daskgbm.storage.locations import Location
from daskgbm.storage.store import Store, split_file_location


class MetricsFile:
    """An output file that is checked before the evaluation starts, and written after it has ended."""

    def __init__(self, out: str, storage_options: Mapping[str, Any], inputs: Mapping[str, Sequence[Location]]) -> None:
        """Raise `InputError` if the file cannot be written, or would replace anything but an ordinary result."""
        folder, self._name = split_file_location(out)
        self._store = Store(folder, storage_options)
        self._store.require_writable()

        path = self._store.path(self._name)
        if self._store.local and os.path.isdir(path):
            raise InputError(f"--out takes a file, and {out} is a folder.")
        if self._store.local and os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"--out would replace {out}, which is a device or a pipe. To print JSON, use --json.")
        refuse_overlap(folder, [self._name], inputs)

    def write(self, text: str) -> None:
        self._store.write(self._name, text.encode())
