"""Rewriting trees that were grown on packed columns as trees over the user's own features.

`daskgbm.encoding.packing.ColumnEncoding` describes the encodings that are undone here.
"""

from typing import Any

import numpy as np

from daskgbm.encoding.packing import ColumnEncoding, Packing, mirror_cuts
from daskgbm.model.categorical_splits import read_right_codes, write_right_codes

#: One tree of a model's JSON. Most of its values are lists with an element for each node.
Tree = dict[str, Any]

#: A leaf has this in place of the index of its child.
_NO_CHILD = -1
_NUMERIC_SPLIT = 0
#: The fields that move with a node when it changes places with its sibling.
_NODE_FIELDS = (
    "base_weights",
    "default_left",
    "left_children",
    "right_children",
    "loss_changes",
    "split_conditions",
    "split_indices",
    "split_type",
    "sum_hessian",
)
#: XGBoost splits a column of 0 and 1 at this threshold.
_ONE_HOT_THRESHOLD = 1.0
#: A split at this threshold sends every value to the left.
_ALL_LEFT_THRESHOLD = float(np.finfo(np.float32).max)


def unpack_tree(tree: Tree, packing: Packing) -> None:
    """Rewrite every split of a tree in place."""
    right_codes = read_right_codes(tree)
    # Children come after their parent, so a node has its final position by the time that it is reached.
    for node in range(len(tree["left_children"])):
        if tree["left_children"][node] != _NO_CHILD:
            sides_changed = _unpack_split(tree, node, right_codes, packing)
            if sides_changed:
                _swap_children(tree, node, right_codes)
    write_right_codes(tree, right_codes)


def _unpack_split(tree: Tree, node: int, right_codes: dict[int, list[int]], packing: Packing) -> bool:
    """Rewrite a split as a split on a feature. Return whether the rows that went left now go right."""
    column = packing.columns[tree["split_indices"][node]]
    feature = column.features[0]
    threshold = tree["split_conditions"][node]
    missing_goes_left = False
    sides_changed = False

    if column.way is ColumnEncoding.PLAIN:
        missing_goes_left = tree["default_left"][node]
    elif column.way is ColumnEncoding.BUNDLE:
        (code,) = right_codes.pop(node)
        tree["split_type"][node] = _NUMERIC_SPLIT
        if code:
            feature = column.features[code - 1]
            threshold = _ONE_HOT_THRESHOLD
        else:  # No training row has code 0. Only rounding can choose it, with min_child_weight=0.
            threshold = _ALL_LEFT_THRESHOLD
            missing_goes_left = True
    elif column.way is ColumnEncoding.SPARSE:
        # False was packed as missing, and must go left as the value 0.
        threshold = _ONE_HOT_THRESHOLD
        sides_changed = not tree["default_left"][node]
    elif column.way is ColumnEncoding.GAPS:
        threshold = column.top
    elif column.way is ColumnEncoding.MIRRORED:
        threshold = float(mirror_cuts(threshold))
        missing_goes_left = True
        sides_changed = True
    # A FILLED column keeps its threshold, and its missing values go right, as the highest value did.

    tree["split_indices"][node] = int(packing.layout.model_indices[feature])
    tree["split_conditions"][node] = threshold
    tree["default_left"][node] = int(missing_goes_left)
    return sides_changed


def _swap_children(tree: Tree, node: int, right_codes: dict[int, list[int]]) -> None:
    """Swap a node's two subtrees.

    The children themselves change places, because XGBoost's predictor assumes that the right child follows the left.
    """
    left, right = tree["left_children"][node], tree["right_children"][node]
    for name in _NODE_FIELDS:
        tree[name][left], tree[name][right] = tree[name][right], tree[name][left]

    moves = ((left, right), (right, left))
    moved_codes = {target: right_codes.pop(source) for source, target in moves if source in right_codes}
    right_codes.update(moved_codes)

    for child in (left, right):
        if tree["left_children"][child] != _NO_CHILD:
            tree["parents"][tree["left_children"][child]] = child
            tree["parents"][tree["right_children"][child]] = child
