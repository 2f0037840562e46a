"""An estimator's booster: saving it, loading it, and taking some of its rounds."""

import json
import math
import posixpath
from dataclasses import replace

import xgboost

from daskgbm.errors import InputError
from daskgbm.model.schema import ATTRIBUTE, read_schema
from daskgbm.run_folder.loading import load_booster
from daskgbm.storage.locations import Location, absolute_location
from daskgbm.storage.store import Store
from daskgbm.text import format_count
from daskgbm.xgb.model_json import booster_from_json, booster_to_json, get_forest


def save_booster(booster: xgboost.Booster, location: Location, estimator_type: str) -> None:
    """Write the file whole or not at all, with the attribute by which XGBoost's estimators know their own kind."""
    booster.set_attr(scikit_learn=json.dumps({"_estimator_type": estimator_type}))
    folder, name = posixpath.split(absolute_location(location))
    Store(folder).write(name, booster.save_raw("json" if name.lower().endswith(".json") else "ubj"))


def load_estimator_booster(
    source: Location | bytes | bytearray, estimator_type: str, missing: float | None
) -> xgboost.Booster:
    """Return a booster that predicts as XGBoost's estimator would: up to its best round, and with ``missing``."""
    booster = _parse_booster(source) if isinstance(source, bytes | bytearray) else load_booster(source).copy()
    saved_type = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type", estimator_type)
    if saved_type != estimator_type:
        raise InputError(f"The model was saved by a {saved_type}, so a {estimator_type} cannot load it.")
    attributes = booster.attributes() | {"scikit_learn": None}
    if missing is not None and not math.isnan(missing):
        schema = read_schema(booster)
        attributes[ATTRIBUTE] = replace(schema, text=replace(schema.text, missing=float(missing))).to_attribute()
    if "best_iteration" in attributes:
        booster = select_rounds(booster, (0, booster.best_iteration + 1))
    booster.set_attr(**attributes)
    return booster


def select_rounds(booster: xgboost.Booster, iteration_range: tuple[int, int]) -> xgboost.Booster:
    """Return the rounds from the first number up to the second, of which 0 means all, as in XGBoost."""
    rounds = booster.num_boosted_rounds()
    start, stop = int(iteration_range[0]), int(iteration_range[1]) or rounds
    if not 0 <= start < stop <= rounds:
        raise InputError(
            f"iteration_range={iteration_range} is not within the model's {format_count(rounds, 'round')}. "
            "With early stopping, a model ends at its best round."
        )
    if stop - start == rounds:
        return booster
    document = booster_to_json(booster[start:stop])
    get_forest(document)["cats"] = get_forest(booster_to_json(booster))["cats"]  # XGBoost 3.2 drops them from a slice.
    return booster_from_json(document)


def _parse_booster(content: bytes | bytearray) -> xgboost.Booster:
    try:
        return xgboost.Booster(model_file=bytearray(content or b"?"))  # XGBoost aborts the process on no bytes.
    except ValueError:
        raise InputError("These bytes are not an XGBoost model, or are damaged.") from None
