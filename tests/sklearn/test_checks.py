"""scikit-learn's own estimator checks. docs/how-to/scikit-learn.md explains the exceptions."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from daskgbm.sklearn import DaskGBMClassifier, DaskGBMRanker, DaskGBMRegressor

WEIGHTS = {"check_all_zero_sample_weights_error"}
QUERY_WEIGHTS = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}


class RankerOfOneQuery(DaskGBMRanker):
    """The checks know no queries, and their labels are not grades."""

    _default_objective = "rank:pairwise"

    def _dataset(self, X, y, *, reset, **columns):
        rows = len(self._labels(y))
        # The rows of a query share one weight, so weighted rows each get a query of their own.
        queries = np.zeros(rows) if columns.get("weight") is None else np.arange(rows)
        return super()._dataset(X, y, reset=reset, **columns | {"qid": queries})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "excepted"),
    [
        (DaskGBMClassifier, WEIGHTS | {"check_classifiers_one_label", "check_fit2d_1sample"}),
        (DaskGBMRegressor, WEIGHTS | {"check_regressor_multioutput"}),
        (RankerOfOneQuery, WEIGHTS | QUERY_WEIGHTS),
    ],
)
def test_all_pass_but_those_explained(cluster_of, kind, excepted):
    estimator = kind(n_estimators=5, learning_rate=0.6, device="cpu")
    estimator.client = cluster_of(1)
    outcomes = check_estimator(estimator, on_fail=None)
    failed = {own["check_name"]: own["exception"] for own in outcomes if own["status"] == "failed"}
    assert {name: error for name, error in failed.items() if name not in excepted} == {}
    assert len(outcomes) > 35
    manual = (Path(__file__).parents[2] / "docs/how-to/scikit-learn.md").read_text()
    assert all(name in manual for name in excepted if "sparse" not in name)
