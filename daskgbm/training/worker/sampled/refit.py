"""Giving a tree the values that XGBoost would give it on all rows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from daskgbm.model.unpack import Tree

Sums = NDArray[np.float64]


def leaf_nodes(tree: Tree) -> NDArray[np.intp]:
    return np.flatnonzero(np.array(tree["left_children"]) < 0)


@dataclass(frozen=True)
class Refit:
    eta: float
    l1: float
    l2: float
    least_hessian: float
    longest_step: float
    #: The monotone constraint of each column, if any has one.
    signs: Sequence[int]

    @classmethod
    def like(cls, booster: xgboost.Booster) -> "Refit":
        """With the parameters of a booster that has trained, whose defaults depend on the objective and the version."""
        own: dict[str, Any] = json.loads(booster.save_config())["learner"]["gradient_booster"]["tree_train_param"]
        eta, l1, l2, least, step = (
            float(own[n]) for n in ("eta", "alpha", "lambda", "min_child_weight", "max_delta_step")
        )
        signs = [int(sign) for sign in own["monotone_constraints"].strip("()").split(",") if sign]
        return cls(eta, l1, l2, least, step or np.inf, signs)

    def apply(self, tree: Tree, leaf_sums: Sums) -> NDArray[np.float32]:
        """Change the tree in place, given each leaf's sums of gradients and hessians. Returns its leaves' values."""
        leaves, left, right = leaf_nodes(tree), np.array(tree["left_children"]), np.array(tree["right_children"])
        forks, sums = np.flatnonzero(left >= 0), np.zeros((len(left), 2))
        sums[leaves] = leaf_sums.T[: len(leaves)]
        for node in forks[::-1]:  # Children come after their parent.
            sums[node] = sums[left[node]] + sums[right[node]]
        first, second = sums.T
        pull = np.sign(first) * np.maximum(np.abs(first) - self.l1, 0)
        weighty = (second >= self.least_hessian) & (second > 0)
        steps = np.divide(-pull, second + self.l2, out=np.zeros(len(left)), where=weighty)
        steps = self._bounded(tree, forks, np.clip(steps, -self.longest_step, self.longest_step), weighty)

        gains = -(2 * pull + (second + self.l2) * steps) * steps
        values, conditions = steps.astype(np.float32), np.array(tree["split_conditions"])
        values[leaves] *= np.float32(self.eta)
        conditions[leaves] = values[leaves]
        changes = np.where(left < 0, 0, np.maximum(gains[left] + gains[right] - gains, 0))
        tree["split_conditions"], tree["base_weights"] = conditions.tolist(), values.tolist()
        tree["sum_hessian"], tree["loss_changes"] = np.array([second, changes], np.float32).tolist()
        return values[leaves]

    def _bounded(self, tree: Tree, forks: NDArray[np.intp], steps: Sums, weighty: NDArray[np.bool_]) -> Sums:
        """A node that is too light on all rows takes its parent's step, and the monotone constraints hold."""
        own, bounds = steps.tolist(), {0: (-np.inf, np.inf)}
        for node in forks.tolist():
            children, (low, high) = [tree["left_children"][node], tree["right_children"][node]], bounds[node]
            for child in children:
                own[child], bounds[child] = min(max(own[child if weighty[child] else node], low), high), (low, high)
            if self.signs and (sign := self.signs[tree["split_indices"][node]]):
                (lower, higher), middle = children[::sign], (own[children[0]] + own[children[1]]) / 2
                own[lower], bounds[lower] = min(own[lower], middle), (low, middle)
                own[higher], bounds[higher] = max(own[higher], middle), (middle, high)
        return np.array(own)
