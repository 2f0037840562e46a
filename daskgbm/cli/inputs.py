"""Listing the files that ``predict`` and ``evaluate`` read, so that their output does not overwrite any."""

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from daskgbm.run_folder import lock, names
from daskgbm.storage.locations import Location
from daskgbm.storage.store import Store

_RUN_FOLDER_NAMES = (
    names.MODEL,
    names.RECORD,
    names.REPORT,
    names.RUN_YAML,
    names.CHECKPOINTS,
    lock.NAME,
)


def list_inputs(
    model: str, data: Sequence[str], config: Path | None, storage_options: Mapping[str, Any]
) -> dict[str, Sequence[Location]]:
    """Return the inputs, by the words that name them in an error message.

    Of a run folder only the run's own files count, so that results can be stored beside them.
    """
    inputs: dict[str, Sequence[Location]] = {"the data": data}

    store = Store(model, storage_options)
    run_folder: str | None = store.url
    if store.is_file(store.root):
        inputs["the model"] = [model]
        parent, file_name = posixpath.split(store.url)
        run_folder = parent if file_name == names.MODEL else None
    if run_folder is not None:
        inputs["the run"] = [posixpath.join(run_folder, name) for name in _RUN_FOLDER_NAMES]

    if config is not None:
        inputs["the configuration file"] = [config.resolve()]
    return inputs
