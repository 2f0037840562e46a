"""Loading a booster from a run folder, a model file, a result or an estimator."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import xgboost

from daskgbm.data.core.spec import TextOptions
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.events import notice
from daskgbm.model.schema import ATTRIBUTE, Schema, read_schema
from daskgbm.run_folder.names import MODEL, RECORD
from daskgbm.run_folder.record import parse_record
from daskgbm.storage.store import Store
from daskgbm.xgb.model_json import first_rounds


def load_booster(model: Any, storage_options: Mapping[str, Any] | None = None) -> xgboost.Booster:
    """Of what training returned, of a scikit-learn estimator of XGBoost's, of a run folder or of a model file."""
    model = model.get("booster") if isinstance(model, dict) else model
    if hasattr(model, "get_booster"):
        return _of_estimator(model)
    if isinstance(model, str | os.PathLike):
        store = Store(model, storage_options)
        booster = read_model(store)
        _mention_unfinished_run(store)
        return booster
    if not isinstance(model, xgboost.Booster):
        raise InputError(f"A model is a Booster, a run folder or a model file, not this {type(model).__name__}.")
    return model


def _of_estimator(estimator: Any) -> xgboost.Booster:
    """Its own predictions end at the best round, and know its missing value."""
    booster: xgboost.Booster = estimator.get_booster()
    booster = (
        booster.copy() if booster.attr("best_iteration") is None else first_rounds(booster, booster.best_iteration + 1)
    )
    if estimator.missing is not None and not math.isnan(estimator.missing):
        schema = Schema(read_schema(booster).layout, TextOptions(missing=float(estimator.missing)))
        booster.set_attr(**{ATTRIBUTE: schema.to_attribute()})
    return booster


def read_model(store: Store) -> xgboost.Booster:
    name = None if store.is_file(store.root) else MODEL
    if (content := store.read(name)) is None:
        why = "holds a run that has not finished" if RECORD in store.names() else "is no run folder or model file"
        raise InputError(f"{store.url} {why}.")
    try:
        # XGBoost aborts the process on no bytes at all.
        return xgboost.Booster(model_file=bytearray(content or b"?"))
    except ValueError:
        where = store.url if name is None else f"{store.url}/{name}"
        raise InputError(f"{where} is not an XGBoost model, or is damaged.") from None


def _mention_unfinished_run(store: Store) -> None:
    """A run that continues or replaces another keeps the earlier model in its folder until it finishes."""
    with suppress(DaskGBMError):  # The model may be all that the user is allowed to read.
        if store.is_file(store.root):
            return
        if parse_record(store.read(RECORD)).get("status", "finished") != "finished":
            notice(f"The run in {store.url} has not finished, so its {MODEL} is still the model from before that run.")
