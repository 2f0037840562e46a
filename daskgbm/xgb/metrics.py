"""XGBoost's own metrics of margins that are known already, for a page of rows at a time."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xgboost

from daskgbm.array_module import Array, array_module
from daskgbm.xgb.model_json import ModelJson

#: These are the root of a weighted mean. The others that can be added up are such a mean.
_ROOTS = ("rmse", "rmsle")


def without_trees(document: ModelJson) -> bytes:
    """A model that leaves margins as they are, and then transforms them as this one does."""
    shape = {"num_parallel_tree": "1", "num_trees": "0"}
    forest = {"gbtree_model_param": shape, "iteration_indptr": [0], "tree_info": [], "trees": []}
    forest["cats"] = {"enc": [], "feature_segments": [], "sorted_idx": []}
    learner = document["learner"] | {"feature_names": [], "feature_types": [], "attributes": {}}
    learner["learner_model_param"] = learner["learner_model_param"] | {"num_feature": "1", "boost_from_average": "0"}
    return json.dumps(
        document | {"learner": learner | {"gradient_booster": {"name": "gbtree", "model": forest}}}
    ).encode()


def parse_eval_report(report: str) -> list[tuple[str, float]]:
    """What `Booster.eval` says of a matrix that is named ``set``."""
    entries = (entry.removeprefix("set-").rpartition(":") for entry in report.split()[1:])
    return [(metric, float(value)) for metric, _, value in entries]


@dataclass
class WeightedMeans:
    """Metrics that pages add up to."""

    sums: dict[str, float] = field(default_factory=dict)
    weight: float = 0.0

    @classmethod
    def of_page(cls, empty_model: bytes, params: Mapping[str, Any], margins: Array, **facts: Any) -> "WeightedMeans":
        """Let XGBoost compute the metrics of one page. Call this outside the communicator.

        ``bare`` is `without_trees`, and ``facts`` are for ``set_info``. The arrays are on the ``device`` in
        ``params``, which by default is the CPU.
        """
        weights = facts.get("weight")
        units = len(facts["group"]) if "group" in facts else len(margins)
        weight = float(units if weights is None else weights.sum(dtype=np.float64))
        if not weight:
            return cls()
        booster = xgboost.Booster({"device": "cpu", **params, "nthread": 1}, model_file=bytearray(empty_model))
        arrays = array_module(margins)
        matrix = xgboost.DMatrix(arrays.full((len(margins), 1), np.nan, np.float32), nthread=1)
        matrix.set_info(base_margin=arrays.ascontiguousarray(margins), **facts)
        found = parse_eval_report(booster.eval(matrix, "set"))
        return cls({name: weight * value ** (1 + (name in _ROOTS)) for name, value in found}, weight)

    @classmethod
    def total(cls, parts: Iterable["WeightedMeans"]) -> "WeightedMeans":
        whole = cls()
        for part in parts:
            whole.weight += part.weight
            whole.sums |= {name: whole.sums.get(name, 0) + value for name, value in part.sums.items()}
        return whole

    @property
    def means(self) -> dict[str, float]:
        """Before any root is taken."""
        return {name: value / self.weight for name, value in self.sums.items()}


def take_roots(means: Mapping[str, float]) -> list[tuple[str, float]]:
    return [(name, mean**0.5 if name in _ROOTS else mean) for name, mean in means.items()]
