"""Saving an estimator's booster, loading it, and selecting some of its rounds."""

import json

import xgboost

from daskgbm.errors import InputError
from daskgbm.run_folder.loading import load_booster, parse_booster, set_missing_value, slice_rounds
from daskgbm.storage.locations import Location
from daskgbm.storage.store import Store, split_file_location
from daskgbm.text import format_count


def save_booster(booster: xgboost.Booster, location: Location, estimator_type: str) -> None:
    """Write the model file, either completely or not at all.

    The booster gets the attribute by which XGBoost's estimators recognize a model of their own type.
    """
    booster.set_attr(scikit_learn=json.dumps({"_estimator_type": estimator_type}))
    folder, name = split_file_location(location)
    model_format = "json" if name.lower().endswith(".json") else "ubj"
    Store(folder).write(name, booster.save_raw(model_format))


def load_estimator_booster(
    source: Location | bytes | bytearray, estimator_type: str, missing: float | None
) -> xgboost.Booster:
    """Return a booster that predicts as XGBoost's estimator would: up to its best round, and with ``missing``."""
    if isinstance(source, bytes | bytearray):
        booster = parse_booster(source, "The buffer")
    else:
        booster = load_booster(source).copy()

    saved_type = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type", estimator_type)
    if saved_type != estimator_type:
        raise InputError(f"The model was saved by a {saved_type}, so a {estimator_type} cannot load it.")
    booster.set_attr(scikit_learn=None)
    set_missing_value(booster, missing)

    if booster.attr("best_iteration") is not None:
        # A slice loses best_iteration and best_score, which the estimator reports.
        attributes = booster.attributes()
        booster = select_rounds(booster, (0, booster.best_iteration + 1))
        booster.set_attr(**attributes)
    return booster


def select_rounds(booster: xgboost.Booster, iteration_range: tuple[int, int]) -> xgboost.Booster:
    """Return the rounds ``[start, stop)`` of the booster. As in XGBoost, a ``stop`` of 0 means the model's end."""
    rounds = booster.num_boosted_rounds()
    start = int(iteration_range[0])
    stop = int(iteration_range[1]) or rounds
    if not 0 <= start < stop <= rounds:
        raise InputError(
            f"`iteration_range={iteration_range}` is not within the model's {format_count(rounds, 'round')}. "
            "With early stopping, a model ends at its best round."
        )
    return booster if stop - start == rounds else slice_rounds(booster, start, stop)
