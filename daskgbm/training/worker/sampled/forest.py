"""The model as it grows, and boosters that apply some of its trees to codes."""

import json
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import xgboost

from daskgbm.encoding.bin_codes import BinEncoder
from daskgbm.model.unpack import Tree
from daskgbm.training.worker.sampled.refit import leaf_nodes
from daskgbm.xgb.gradients import Floats
from daskgbm.xgb.metrics import without_trees
from daskgbm.xgb.model_json import ModelJson, booster_to_json, get_forest

_HOLE = "the trees"


class Forest:
    """Its trees have thresholds on values, as in every tier. Those that it takes and gives have them on codes."""

    def __init__(self, document: ModelJson, bin_encoder: BinEncoder, outputs: int) -> None:
        self._document, self._bin_encoder, self._outputs = document, bin_encoder, outputs
        # As text, which takes a tenth of the memory, and is ready for the next checkpoint.
        self._trees: list[str] = list(map(_text, get_forest(document)["trees"]))
        get_forest(document)["trees"] = []
        self.empty_model = without_trees(document)

    def add(self, tree: Tree) -> None:
        self._trees.append(_text(_moved(tree, self._bin_encoder.cut) | {"id": len(self._trees)}))

    def model(self) -> bytes:
        """As JSON."""
        return _assembled(self._document, self._trees, self._outputs)

    def base_margins(self) -> Floats:
        empty_model = xgboost.Booster(model_file=bytearray(self.empty_model))
        row = np.zeros((1, 1), np.float32)
        return np.array(empty_model.inplace_predict(row, predict_type="margin"), np.float32).ravel()

    def scorer(self, start: int, stop: int, params: Mapping[str, Any]) -> xgboost.Booster:
        """The trees of some rounds."""
        own = self._trees[start * self._outputs : stop * self._outputs]
        trees = [_text(_moved(json.loads(text), self._bin_encoder.threshold) | {"id": i}) for i, text in enumerate(own)]
        return xgboost.Booster(dict(params), model_file=bytearray(_assembled(self._document, trees, self._outputs)))

    def leaf_index_model(self, trees: Sequence[Tree], params: Mapping[str, Any]) -> xgboost.Booster:
        """It has an output for each tree, which is a row's place among that tree's leaves.

        Asking XGBoost for the leaves themselves would take a copy of the rows at eight bytes a value.
        """
        document, numbered = deepcopy(self._document), []
        learner = document["learner"]
        learner["objective"] = {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}}
        shape = {"base_score": str([0.0] * len(trees)), "num_class": "0", "num_target": str(len(trees))}
        learner["learner_model_param"] |= shape
        for place, tree in enumerate(trees):
            conditions, leaves = np.array(tree["split_conditions"]), leaf_nodes(tree)
            conditions[leaves] = range(len(leaves))
            numbered.append(_text(tree | {"id": place, "split_conditions": conditions.tolist()}))
        return xgboost.Booster(dict(params), model_file=bytearray(_assembled(document, numbered, len(trees))))


def fit_intercept_model(params: Mapping[str, Any], types: list[str], labels: Floats, weights: Floats) -> ModelJson:
    """A model with the intercept that XGBoost finds for such labels. Call it outside the communicator."""
    rows = np.zeros((len(labels), len(types)), np.float32)
    matrix = xgboost.DMatrix(rows, labels, weight=weights, nthread=1)
    document = booster_to_json(xgboost.train({**params, "device": "cpu", "nthread": 1}, matrix, 1))
    get_forest(document)["trees"], document["learner"]["feature_types"] = [], types
    # Before 3.5, XGBoost would take the intercept of a model without trees for one that is yet to be found.
    document["learner"]["learner_model_param"]["boost_from_average"] = "0"
    return document


def _text(tree: Tree) -> str:
    return json.dumps(tree, separators=(",", ":"))


def _moved(tree: Tree, move: Callable[[int, float], float]) -> Tree:
    nodes = zip(tree["split_indices"], tree["split_conditions"], tree["left_children"], tree["split_type"], strict=True)
    moved = [value if left < 0 or categorical else move(column, value) for column, value, left, categorical in nodes]
    return tree | {"split_conditions": moved}


def _assembled(document: ModelJson, trees: Sequence[str], outputs: int) -> bytes:
    document = deepcopy(document)
    forest = get_forest(document)
    forest["trees"], forest["tree_info"] = _HOLE, [place % outputs for place in range(len(trees))]
    forest["iteration_indptr"] = list(range(0, len(trees) + 1, outputs))
    forest["gbtree_model_param"]["num_trees"] = str(len(trees))
    return json.dumps(document).replace(json.dumps(_HOLE), f"[{','.join(trees)}]").encode()
