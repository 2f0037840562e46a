"""Going on from an earlier model.

Its thresholds fall inside this run's bins, so XGBoost would get its margins wrong from the binned matrix. They are
computed from the raw rows instead, new trees are grown on top of them, and the two forests are joined on export.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from numpy.typing import NDArray

from daskgbm.data.core.kinds import Kind
from daskgbm.data.roles import Roles, feature_column_kinds
from daskgbm.data.source import Source
from daskgbm.devices.cpu import Device
from daskgbm.encoding.layout import Feature, Layout
from daskgbm.errors import InputError
from daskgbm.model.schema import Schema, read_schema
from daskgbm.text import format_list
from daskgbm.xgb.model_json import (
    ModelJson,
    booster_from_json,
    booster_to_json,
    dropout_weights,
    get_forest,
    objective_params,
    set_width,
)

#: The booster attribute in which a model records the settings of its training, as JSON.
SETTINGS_ATTRIBUTE = "daskgbm_settings"
#: Objectives whose margins mean the same.
_KINDRED = (
    {"multi:softmax", "multi:softprob"},
    {"binary:logistic", "reg:logistic"},
    {"rank:map", "rank:ndcg", "rank:pairwise"},
    {"count:poisson", "reg:gamma", "reg:tweedie"},
    {"reg:absoluteerror", "reg:pseudohubererror", "reg:quantileerror", "reg:squarederror", "reg:squaredlogerror"},
)


@dataclass(frozen=True)
class InitModel:
    model: bytes
    schema: Schema
    #: Its objective, and that objective's own parameters.
    params: Mapping[str, Any]
    outputs: int
    rounds: int
    #: The settings of its training, if it records them.
    settings: Mapping[str, Any] | None = None

    @classmethod
    def from_booster(cls, booster: xgboost.Booster) -> "InitModel":
        learner, schema = json.loads(booster.save_config())["learner"], read_schema(booster)
        if learner["gradient_booster"]["name"] == "gblinear":
            raise InputError("xgb_model is a linear model, to which no trees can be added.")
        if schema.uncoded:
            raise InputError(
                "xgb_model has categorical features but not their levels, so their codes cannot be matched. "
                "Models that XGBoost 3.1 or later trained on a frame have them."
            )
        params, model = objective_params(booster), bytes(booster.save_raw("ubj"))
        rounds = booster.num_boosted_rounds()
        shape = booster_to_json(booster[:1] if rounds else booster)["learner"]["learner_model_param"]
        outputs, settings = max(int(shape["num_class"]), int(shape["num_target"])), booster.attr(SETTINGS_ATTRIBUTE)
        return cls(model, schema, params, outputs, rounds, None if settings is None else json.loads(settings))

    def with_default_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The run's parameters, with the model's objective where they name none."""
        own, asked = self.params["objective"], params.get("objective", self.params["objective"])
        if asked != own and not any({own, asked} <= kin for kin in _KINDRED):
            raise InputError(f"xgb_model has the objective {own}, whose margins mean something else than {asked}'s.")
        inherited = {name: value for name, value in self.params.items() if asked == own or name == "num_class"}
        return inherited | dict(params)

    def match_roles(self, source: Source, roles: Roles) -> Layout:
        """The model's layout under the training set's names."""
        own = self.schema.layout
        if own.margins and not roles.margins:
            raise InputError(
                f"xgb_model was trained on top of the base margin {format_list(own.margins)}. Give that again."
            )
        if own.targets != roles.labels and set(own.targets) == set(roles.labels):
            raise InputError(
                f"xgb_model has its targets in the order {format_list(own.targets)}. Give the labels in that."
            )
        columns = source.stored_columns if roles.sparse else list(roles.features)
        layout = self.schema.match_roles(replace(source.spec, features=None), columns, (), ())
        if lacking := [feature.name for feature in layout.features if feature.name not in roles.features]:
            raise InputError(f"xgb_model has the feature {lacking[0]!r}, which {source.spec.display_name} does not.")
        return layout

    def aligned(self, layout: Layout) -> ModelJson:
        """The model over a layout that `extends` its own. A new level goes where a missing value does."""
        document = booster_to_json(xgboost.Booster(model_file=bytearray(self.model)))
        set_width(document, layout.width)
        pairs = enumerate(zip(self.schema.layout.features, layout.features, strict=False))
        added = {place: range(len(old.levels), len(new.levels)) for place, (old, new) in pairs}
        forest, weights = get_forest(document), dropout_weights(document)
        forest["cats"] = {"enc": [], "feature_segments": [], "sorted_idx": []}
        for place, tree in enumerate(forest["trees"]):
            _add_levels(tree, added)
            if weights:
                _scale(tree, weights[place])
                weights[place] = 1.0
        return document


def read_like(init_model: Layout, source: Source, roles: Roles) -> Roles:
    """The model's features come first, and are read as it read them."""
    features = {name: roles.features[name] for name in init_model.kinds} | dict(roles.features)
    declared = roles.declared.union(feature.name for feature in init_model.features if feature.levels)
    return replace(roles, features=features | feature_column_kinds(source, init_model.kinds), declared=declared)


def extend_layout(layout: Layout, init_model: Layout) -> Layout:
    """With the earlier codes, and the new levels after them."""
    features = list(layout.features)
    for place, (old, new) in enumerate(zip(init_model.features, features, strict=False)):
        if old.integer_levels and new.levels and not new.integer_levels:
            raise InputError(f"xgb_model has whole numbers as the levels of {new.name!r}, and the data has other text.")
        if old.levels:
            added = (level for level in new.levels if old.code_by_spelling(level) is None)
            levels = tuple(dict.fromkeys((*old.levels, *added)))
            features[place] = Feature(new.name, Kind.CATEGORY, levels, old.integer_levels, new.capped)
    return replace(layout, features=tuple(features))


def join_trees(document: ModelJson, init_model: ModelJson) -> None:
    """Put the earlier trees before those of ``document``."""
    ours, theirs = get_forest(document), get_forest(init_model)
    count = len(theirs["trees"])
    if weights := dropout_weights(document):
        weights[:0] = [1.0] * count
    ours["iteration_indptr"] = theirs["iteration_indptr"][:-1] + [count + at for at in ours["iteration_indptr"]]
    ours["trees"], ours["tree_info"] = theirs["trees"] + ours["trees"], theirs["tree_info"] + ours["tree_info"]
    ours["gbtree_model_param"]["num_trees"] = str(len(ours["trees"]))
    for place, tree in enumerate(ours["trees"]):
        tree["id"] = place
    document["learner"]["learner_model_param"]["base_score"] = init_model["learner"]["learner_model_param"][
        "base_score"
    ]


class InitModelMargins:
    """The earlier model's margins for converted rows. It predicts on the CPU."""

    def __init__(self, init_model: InitModel, layout: Layout, threads: int) -> None:
        self._booster, self._layout = booster_from_json(init_model.aligned(layout)), layout
        self._booster.set_param({"device": "cpu", "nthread": threads})

    def __call__(self, table: pa.Table, own: NDArray[np.float32] | None) -> NDArray[np.float32]:
        rows = Device().widen(self._layout.encode(table))
        margins = self._booster.inplace_predict(rows, predict_type="margin", base_margin=own, validate_features=False)
        return np.array(margins, np.float32)


def _add_levels(tree: dict[str, Any], added: Mapping[int, range]) -> None:
    """A categorical split lists the codes that go right."""
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    lists = [
        [
            *tree["categories"][start : start + size],
            *(() if tree["default_left"][node] else added[tree["split_indices"][node]]),
        ]
        for node, start, size in spans
    ]
    tree["categories"], tree["categories_sizes"] = [code for own in lists for code in own], list(map(len, lists))
    tree["categories_segments"] = np.cumsum([0, *tree["categories_sizes"]])[:-1].tolist()


def _scale(tree: dict[str, Any], weight: float) -> None:
    nodes = zip(tree["split_conditions"], tree["left_children"], strict=True)
    tree["split_conditions"] = [value * weight if child < 0 else value for value, child in nodes]
    if "leaf_weights" in tree:
        tree["leaf_weights"] = [value * weight for value in tree["leaf_weights"]]
