"""Reading the model of a warm start (``xgb_model``) with the right storage options."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import xgboost
from fsspec.core import split_protocol

from daskgbm.data.core.spec import DatasetSpec
from daskgbm.errors import DaskGBMError
from daskgbm.run_folder.loading import load_booster
from daskgbm.storage.locations import Location

StorageOptions = Mapping[str, Any]


def read_init_model(
    model: Any, data: DatasetSpec, storage_options: StorageOptions | None, out: Location | None
) -> tuple[xgboost.Booster, StorageOptions]:
    """Return the model and the storage options that opened it. Explicit options come before the data's options.

    `daskgbm.train` has one ``storage_options`` for both the model and ``out``. If both are remote, the options may
    be meant for ``out`` alone, so the model is also tried without them.
    """
    data_options = data.options_for(model)
    model_protocol = _get_remote_protocol(model)
    out_protocol = _get_remote_protocol(out)
    if not storage_options or not model_protocol or not out_protocol:
        options = storage_options or data_options
        return load_booster(model, options), options

    if model_protocol == out_protocol:
        likely_options, fallback_options = storage_options, data_options
    else:
        likely_options, fallback_options = data_options, storage_options

    try:
        return load_booster(model, likely_options), likely_options
    except DaskGBMError:
        with suppress(DaskGBMError):  # If both fail, the error with the likelier options is the one to report.
            return load_booster(model, fallback_options), fallback_options
        raise


def _get_remote_protocol(location: object) -> str | None:
    """Return the protocol of a remote store's URL, and ``None`` for anything else."""
    protocol = split_protocol(location)[0] if isinstance(location, str) else None
    return None if protocol in ("file", "local") else protocol
