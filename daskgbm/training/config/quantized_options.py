"""Training on a quantized dataset: taking over the options that it was made with, and refusing any others."""

import json
from dataclasses import replace
from typing import Any

from daskgbm.data.core.spec import DatasetSpec, TextOptions
from daskgbm.data.core.spec_arguments import collect_dataset_arguments
from daskgbm.data.dataset import column_names
from daskgbm.errors import InputError
from daskgbm.quantized.folder import QuantizedFolder
from daskgbm.xgb.class_weights import ClassWeight
from daskgbm.xgb.params import BoosterParams

_ADVICE = "Leave it out, or quantize the original data again."


def adopt_max_bin(params: BoosterParams, folder: QuantizedFolder) -> BoosterParams:
    """Return the parameters with the dataset's ``max_bin``. Raise `InputError` if they name another one."""
    max_bin = folder.manifest.summary.bins.max_bin
    if params.max_bin == max_bin:
        return params
    if "max_bin" in params.values:
        raise InputError(
            f"{folder.url} was quantized with max_bin={max_bin}, so it cannot be {params.max_bin}. {_ADVICE}"
        )
    return replace(params, values={**params.values, "max_bin": max_bin})


def refuse_other_options(training: DatasetSpec, class_weight: ClassWeight, folder: QuantizedFolder) -> None:
    """Raise `InputError` for an option that needs the original data. Repeating an option of `quantize` is allowed."""
    stored = folder.manifest.datasets[0].arguments
    for name, value in collect_dataset_arguments(training, is_training_set=True).items():
        if name != "feature_weights" and value != stored.get(name):
            # Only the command line has an option for the seed of the held-out rows.
            option = "the seed of `valid_fraction=`" if name == "valid_seed" else f"`{name}=`"
            earlier = f"with {option} set to {_format_value(stored[name])}" if name in stored else f"without {option}"
            raise InputError(f"{folder.url} was quantized {earlier}, so it cannot be {_format_value(value)}. {_ADVICE}")

    if training.labels and training.bounded != folder.manifest.summary.training_set.roles.bounded:
        raise InputError(
            f"{folder.url} was quantized {'without' if training.bounded else 'with'} label bounds. {_ADVICE}"
        )

    if isinstance(class_weight, tuple) and any(weight == 0 for _, weight in class_weight):
        raise InputError(
            f"A `class_weight=` of 0 changes the bins, which are fixed in the quantized dataset {folder.url}. "
            "Quantize the original data again, with a `where=` that leaves that class out."
        )


def restore_spec(table: DatasetSpec, folder: QuantizedFolder, index: int) -> DatasetSpec:
    """Return the spec of one of the folder's datasets. ``table`` is how the user named the folder."""
    manifest = folder.manifest
    arguments = manifest.datasets[index].arguments
    text = TextOptions(date_format=manifest.text["date_format"], missing=manifest.text["missing"])

    feature_weights = arguments.get("feature_weights")
    if isinstance(feature_weights, list):
        feature_weights = tuple(feature_weights)
    if index == 0 and table.feature_weights is not None:
        feature_weights = table.feature_weights

    return DatasetSpec(
        paths=table.paths,
        storage_options=table.storage_options,
        quantized_index=index,
        labels=column_names(arguments.get("label", ())),
        bounded=manifest.summary.datasets[index].roles.bounded,
        weight=arguments.get("weight"),
        margins=tuple(arguments.get("base_margin", ())),
        qid=arguments.get("qid"),
        feature_weights=feature_weights,
        # The model records these four among its settings.
        features=tuple(arguments["features"]) if "features" in arguments else None,
        exclude=tuple(arguments.get("exclude", ())),
        categorical=tuple(arguments.get("categorical", ())),
        max_categories=arguments.get("max_categories"),
        text=text.with_na_values(manifest.text["na_values"], manifest.text["keep_default_na"]),
        named=manifest.summary.layout.named,
    )


def _format_value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
