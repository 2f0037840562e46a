"""Refitting a tree that was grown on a sample, to the node values that XGBoost would compute from all rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xgboost
from numpy.typing import NDArray

from daskgbm.model.unpack import Tree
from daskgbm.xgb.model_json import get_tree_train_params

Sums = NDArray[np.float64]


def leaf_nodes(tree: Tree) -> NDArray[np.intp]:
    """Return the node ids of the tree's leaves. A leaf's index is its position in this array."""
    return np.flatnonzero(np.array(tree["left_children"]) < 0)


@dataclass(frozen=True)
class Refit:
    """XGBoost's formula for the value of a node, with the booster's parameters. A step is a value before ``eta``."""

    eta: float
    reg_alpha: float
    reg_lambda: float
    min_child_weight: float
    #: This is infinite if the steps have no limit.
    max_delta_step: float
    #: The monotone constraint of each column. This is empty if no column has one.
    monotone_signs: Sequence[int]

    @classmethod
    def like(cls, booster: xgboost.Booster) -> "Refit":
        """Take the parameters from a booster that has trained, since defaults depend on the objective and version."""
        params = get_tree_train_params(booster)
        return cls(
            eta=float(params["eta"]),
            reg_alpha=float(params["alpha"]),
            reg_lambda=float(params["lambda"]),
            min_child_weight=float(params["min_child_weight"]),
            max_delta_step=float(params["max_delta_step"]) or np.inf,
            monotone_signs=[int(sign) for sign in params["monotone_constraints"].strip("()").split(",") if sign],
        )

    def apply(self, tree: Tree, leaf_sums: Sums) -> NDArray[np.float32]:
        """Set the tree's values, covers and gains in place, and return the values of its leaves.

        ``leaf_sums`` has two rows, with the sums of gradients and of hessians by leaf index.
        """
        left = np.array(tree["left_children"])
        right = np.array(tree["right_children"])
        leaves = leaf_nodes(tree)
        split_nodes = np.flatnonzero(left >= 0)

        node_sums = np.zeros((len(left), 2))
        node_sums[leaves] = leaf_sums.T[: len(leaves)]
        for node in split_nodes[::-1]:  # Children come after their parent.
            node_sums[node] = node_sums[left[node]] + node_sums[right[node]]
        grad, hess = node_sums.T

        thresholded_grad = np.sign(grad) * np.maximum(np.abs(grad) - self.reg_alpha, 0)
        is_heavy_enough = (hess >= self.min_child_weight) & (hess > 0)
        steps = np.divide(-thresholded_grad, hess + self.reg_lambda, out=np.zeros(len(left)), where=is_heavy_enough)
        steps = np.clip(steps, -self.max_delta_step, self.max_delta_step)
        steps = self._constrain_steps(tree, split_nodes, steps, is_heavy_enough)

        gains = -(2 * thresholded_grad + (hess + self.reg_lambda) * steps) * steps
        loss_changes = np.where(left < 0, 0, np.maximum(gains[left] + gains[right] - gains, 0))

        # XGBoost applies the learning rate only to leaves, and stores their values among the split conditions.
        values = steps.astype(np.float32)
        values[leaves] *= np.float32(self.eta)
        conditions = np.array(tree["split_conditions"])
        conditions[leaves] = values[leaves]

        tree["split_conditions"] = conditions.tolist()
        tree["base_weights"] = values.tolist()
        tree["sum_hessian"] = hess.astype(np.float32).tolist()
        tree["loss_changes"] = loss_changes.astype(np.float32).tolist()
        return values[leaves]

    def _constrain_steps(
        self, tree: Tree, split_nodes: NDArray[np.intp], free_steps: Sums, is_heavy_enough: NDArray[np.bool_]
    ) -> Sums:
        """Return steps that obey the monotone constraints. A node that is too light takes its parent's step."""
        steps = free_steps.tolist()
        bounds = {0: (-np.inf, np.inf)}
        for node in split_nodes.tolist():
            left = tree["left_children"][node]
            right = tree["right_children"][node]
            low, high = bounds[node]
            for child in (left, right):
                step = steps[child] if is_heavy_enough[child] else steps[node]
                steps[child] = min(max(step, low), high)
                bounds[child] = (low, high)

            sign = self.monotone_signs[tree["split_indices"][node]] if self.monotone_signs else 0
            if sign:
                # As in XGBoost, the mean of the two steps bounds both subtrees.
                lower_child, higher_child = (left, right) if sign > 0 else (right, left)
                middle = (steps[left] + steps[right]) / 2
                steps[lower_child] = min(steps[lower_child], middle)
                steps[higher_child] = max(steps[higher_child], middle)
                bounds[lower_child] = (low, middle)
                bounds[higher_child] = (middle, high)
        return np.array(steps)
