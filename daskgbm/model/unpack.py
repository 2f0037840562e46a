"""Rewriting trees that were grown on packed columns as trees over the user's own features."""

from typing import Any

import numpy as np

from daskgbm.encoding.packing import ColumnEncoding, Packing, mirror_cuts

Tree = dict[str, Any]
_LEAF = -1
#: What describes a node, as opposed to its place in the tree.
_NODE_FIELDS = (
    *("base_weights", "default_left", "left_children", "right_children", "loss_changes"),
    *("split_conditions", "split_indices", "split_type", "sum_hessian"),
)
#: Where XGBoost cuts a column of 0 and 1.
_FLAG_CUT = 1.0
_NEVER = float(np.finfo(np.float32).max)


def unpack_trees(tree: Tree, packing: Packing) -> None:
    """Change a tree of a model's JSON in place."""
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    categories = {node: tree["categories"][start : start + size] for node, start, size in spans}
    # Children come after their parent, so a node has its final place by the time that it is reached.
    for node in range(len(tree["left_children"])):
        if tree["left_children"][node] != _LEAF and _restate(tree, node, categories, packing):
            _swap_children(tree, node, categories)
    nodes = sorted(categories)
    sizes = [len(categories[node]) for node in nodes]
    tree["categories_nodes"], tree["categories_sizes"] = nodes, sizes
    tree["categories_segments"] = np.cumsum([0, *sizes])[:-1].tolist()
    tree["categories"] = [code for node in nodes for code in categories[node]]


def _restate(tree: Tree, node: int, categories: dict[int, list[int]], packing: Packing) -> bool:
    """Put a split in terms of a feature. Returns whether left and right have changed sides."""
    column, cut = packing.columns[tree["split_indices"][node]], tree["split_conditions"][node]
    feature, missing_left, swap = column.features[0], False, False
    if column.way is ColumnEncoding.PLAIN:
        missing_left = tree["default_left"][node]
    elif column.way is ColumnEncoding.BUNDLE:
        (code,) = categories.pop(node)
        tree["split_type"][node] = 0
        if code:
            feature, cut = column.features[code - 1], _FLAG_CUT
        else:  # No training row has this code: only rounding can choose it, with min_child_weight=0.
            cut, missing_left = _NEVER, True
    elif column.way is ColumnEncoding.SPARSE:
        cut, swap = _FLAG_CUT, not tree["default_left"][node]
    elif column.way is ColumnEncoding.GAPS:
        cut = column.top
    elif column.way is ColumnEncoding.MIRRORED:
        cut, missing_left, swap = float(mirror_cuts(cut)), True, True
    tree["split_indices"][node], tree["split_conditions"][node] = int(packing.layout.places[feature]), cut
    tree["default_left"][node] = int(missing_left)
    return swap


def _swap_children(tree: Tree, node: int, categories: dict[int, list[int]]) -> None:
    """The nodes change places, because XGBoost's predictor takes the right child to follow the left one."""
    left, right = tree["left_children"][node], tree["right_children"][node]
    for name in _NODE_FIELDS:
        tree[name][left], tree[name][right] = tree[name][right], tree[name][left]
    categories.update({left + right - child: categories.pop(child) for child in (left, right) if child in categories})
    for child in (left, right):
        if tree["left_children"][child] != _LEAF:
            tree["parents"][tree["left_children"][child]] = tree["parents"][tree["right_children"][child]] = child
