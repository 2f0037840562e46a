"""Reading ``xgb_model`` with the right storage options."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import xgboost
from fsspec.core import split_protocol

from daskgbm.data.core.spec import DatasetSpec
from daskgbm.errors import DaskGBMError
from daskgbm.run_folder.loading import load_booster
from daskgbm.storage.locations import Location

Options = Mapping[str, Any]


def read_init_model(
    model: Any, data: DatasetSpec, storage_options: Options | None, out: Location | None
) -> tuple[xgboost.Booster, Options]:
    """Return the model and the options that opened it. Explicit options come before those of the data.

    `daskgbm.train` has one ``storage_options`` for both the model and ``out``. If both are remote, the options may
    be meant for ``out`` alone, so the model is also tried without them.
    """
    data_options, model_protocol, out_protocol = data.options_for(model), _protocol(model), _protocol(out)
    if not storage_options or not model_protocol or not out_protocol:
        options = storage_options or data_options
        return load_booster(model, options), options
    first, second = storage_options, data_options
    if model_protocol != out_protocol:
        first, second = second, first
    try:
        return load_booster(model, first), first
    except DaskGBMError:
        with suppress(DaskGBMError):  # The likelier options' error is the one to report.
            return load_booster(model, second), second
        raise


def _protocol(location: object) -> str | None:
    """Return ``None`` for anything but the URL of a remote store."""
    protocol = split_protocol(location)[0] if isinstance(location, str) else None
    return None if protocol in ("file", "local") else protocol
