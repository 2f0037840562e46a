"""What ``predict`` and ``evaluate`` read, which their output must leave alone."""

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
    """Return the inputs by role. Of a run folder only the run's files count, so results can be kept beside them."""
    inputs: dict[str, Sequence[Location]] = {"the data": data}
    store = Store(model, storage_options)
    folder: str | None = store.url
    if store.is_file(store.root):
        inputs["the model"] = [model]
        parent, name = posixpath.split(store.url)
        folder = parent if name == names.MODEL else None
    if folder is not None:
        inputs["the run"] = [posixpath.join(folder, name) for name in _RUN_FOLDER_NAMES]
    if config is not None:
        inputs["the configuration file"] = [config.resolve()]
    return inputs
