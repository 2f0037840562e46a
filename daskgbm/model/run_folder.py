"""The folder that a run leaves. docs/run-folder.md gives its format."""

import json
import math
from collections.abc import Mapping
from typing import Any

import xgboost

from daskgbm.data.dataset import Location
from daskgbm.errors import InputError
from daskgbm.model.store import Store

FORMAT = 1
MODEL, RECORD = "model.ubj", "run.json"


class RunFolder:
    def __init__(self, location: Location, *, overwrite: bool) -> None:
        """Checks the folder. Nothing in it changes before `begin`."""
        self._store = Store(location)
        self._store.require_writable()
        if not overwrite and {MODEL, RECORD} & set(self._store.names()):
            raise InputError(f"{self._store.url} already holds a run. Choose another folder, or use --overwrite.")

    def begin(self) -> None:
        self._store.remove(MODEL)

    def write_model(self, booster: xgboost.Booster) -> None:
        self._store.write(MODEL, booster.save_raw("ubj"))

    def write_record(self, record: Mapping[str, Any]) -> None:
        self._store.write(RECORD, json.dumps(_strict({"format": FORMAT, **record}), indent=1).encode())


def read_model(location: Location) -> xgboost.Booster:
    """The model of a run folder, or a model file."""
    store = Store(location)
    path = store.root if store.system.isfile(store.root) else store.path(MODEL)
    try:
        content = bytearray(store.system.cat_file(path))
    except FileNotFoundError:
        why = "holds a run that has not finished" if RECORD in store.names() else "is no run folder or model file"
        raise InputError(f"{store.url} {why}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {store.url}: {error}") from error
    try:
        # XGBoost aborts the process on no bytes at all.
        return xgboost.Booster(model_file=content or bytearray(b"?"))
    except ValueError:
        raise InputError(f"{path} is not an XGBoost model, or is damaged.") from None


def _strict(value: Any) -> Any:
    """JSON has no NaN, which is the AUC of a set with one class."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
