"""The sampled tier's model as it grows, and boosters that apply some of its trees to bin codes."""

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
from daskgbm.xgb.model_json import ModelJson, get_forest

#: Marks the place in a model's JSON where the text of the trees is inserted.
_TREES_MARKER = "the trees"


class Forest:
    """The finished trees of a run. Every rank has its own copy, for the length of an attempt.

    The stored trees split on feature values, as in every tier. The trees that are passed in, and the boosters that are
    returned, split on bin codes.
    """

    def __init__(self, document: ModelJson, bin_encoder: BinEncoder, outputs: int) -> None:
        """Take over ``document``, which holds the model so far."""
        self._bin_encoder = bin_encoder
        self._outputs = outputs
        # The trees are kept as JSON text, which takes a tenth of the memory and is ready for the next checkpoint.
        self._tree_texts = [_serialize_tree(tree) for tree in get_forest(document)["trees"]]
        get_forest(document)["trees"] = []
        self._document = document
        self.empty_model = without_trees(document)

    def add(self, tree: Tree) -> None:
        tree = _convert_thresholds(tree, self._bin_encoder.threshold_to_cut)
        self._tree_texts.append(_serialize_tree(tree | {"id": len(self._tree_texts)}))

    def to_json(self) -> bytes:
        return _assemble_model(self._document, self._tree_texts, self._outputs)

    def predict_intercept(self) -> Floats:
        """Return each output's margin before the first tree. Call this outside the communicator."""
        booster = xgboost.Booster(model_file=bytearray(self.empty_model))
        row = np.zeros((1, 1), np.float32)
        return np.array(booster.inplace_predict(row, predict_type="margin"), np.float32).ravel()

    def slice_rounds(self, start: int, stop: int, params: Mapping[str, Any]) -> xgboost.Booster:
        """Return a booster with the trees of the rounds from ``start`` up to ``stop``."""
        tree_texts = []
        for tree_id, text in enumerate(self._tree_texts[start * self._outputs : stop * self._outputs]):
            tree = _convert_thresholds(json.loads(text), self._bin_encoder.cut_to_threshold)
            tree_texts.append(_serialize_tree(tree | {"id": tree_id}))

        model = _assemble_model(self._document, tree_texts, self._outputs)
        return xgboost.Booster(dict(params), model_file=bytearray(model))

    def build_leaf_index_model(self, trees: Sequence[Tree], params: Mapping[str, Any]) -> xgboost.Booster:
        """Return a booster with one output for each tree, which predicts a row's index among that tree's leaves.

        XGBoost's own ``pred_leaf`` would take a copy of the rows at eight bytes a value.
        """
        document = deepcopy(self._document)
        learner = document["learner"]
        learner["objective"] = {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}}
        learner["learner_model_param"] |= {
            "base_score": str([0.0] * len(trees)),
            "num_class": "0",
            "num_target": str(len(trees)),
        }

        tree_texts = []
        for tree_id, tree in enumerate(trees):
            # XGBoost stores a leaf's value among the split conditions.
            conditions = np.array(tree["split_conditions"])
            leaves = leaf_nodes(tree)
            conditions[leaves] = range(len(leaves))
            tree_texts.append(_serialize_tree(tree | {"id": tree_id, "split_conditions": conditions.tolist()}))

        model = _assemble_model(document, tree_texts, outputs=len(trees))
        return xgboost.Booster(dict(params), model_file=bytearray(model))


def _serialize_tree(tree: Tree) -> str:
    return json.dumps(tree, separators=(",", ":"))


def _convert_thresholds(tree: Tree, convert: Callable[[int, float], float]) -> Tree:
    """Return a copy of the tree with ``convert(column, threshold)`` as the threshold of each numeric split."""
    conditions = []
    nodes = zip(tree["split_indices"], tree["split_conditions"], tree["left_children"], tree["split_type"], strict=True)
    for column, condition, left_child, is_categorical in nodes:
        is_leaf = left_child < 0
        conditions.append(condition if is_leaf or is_categorical else convert(column, condition))
    return tree | {"split_conditions": conditions}


def _assemble_model(document: ModelJson, tree_texts: Sequence[str], outputs: int) -> bytes:
    """Return the JSON of ``document`` with these trees, of which each round has ``outputs``."""
    document = deepcopy(document)
    forest = get_forest(document)
    forest["trees"] = _TREES_MARKER
    forest["tree_info"] = [tree_id % outputs for tree_id in range(len(tree_texts))]
    forest["iteration_indptr"] = list(range(0, len(tree_texts) + 1, outputs))
    forest["gbtree_model_param"]["num_trees"] = str(len(tree_texts))
    return json.dumps(document).replace(json.dumps(_TREES_MARKER), f"[{','.join(tree_texts)}]").encode()
