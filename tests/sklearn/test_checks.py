"""scikit-learn's own estimator checks. docs/how-to/scikit-learn.md explains the exceptions."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from daskgbm.sklearn import DaskGBMClassifier, DaskGBMRanker, DaskGBMRegressor

pytestmark = pytest.mark.slow

ZERO_WEIGHT_CHECKS = {"check_all_zero_sample_weights_error"}
QUERY_WEIGHT_CHECKS = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}


class RankerOfOneQuery(DaskGBMRanker):
    """A ranker that makes up its queries, because the checks give none, and whose labels need not be grades."""

    _default_objective = "rank:pairwise"

    def _dataset(self, X, y, *, reset, **columns):
        rows = len(self._labels(y))
        # The rows of a query share one weight, so weighted rows each get a query of their own.
        queries = np.zeros(rows) if columns.get("weight") is None else np.arange(rows)
        return super()._dataset(X, y, reset=reset, **columns | {"qid": queries})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator_class", "expected_failures"),
    [
        (DaskGBMClassifier, ZERO_WEIGHT_CHECKS | {"check_classifiers_one_label", "check_fit2d_1sample"}),
        (DaskGBMRegressor, ZERO_WEIGHT_CHECKS | {"check_regressor_multioutput"}),
        (RankerOfOneQuery, ZERO_WEIGHT_CHECKS | QUERY_WEIGHT_CHECKS),
    ],
)
def test_every_check_passes_except_those_that_the_manual_explains(cluster_of, estimator_class, expected_failures):
    estimator = estimator_class(n_estimators=5, learning_rate=0.6, device="cpu")
    estimator.client = cluster_of(1)
    outcomes = check_estimator(estimator, on_fail=None)
    failed = {outcome["check_name"]: outcome["exception"] for outcome in outcomes if outcome["status"] == "failed"}
    assert {name: error for name, error in failed.items() if name not in expected_failures} == {}
    assert len(outcomes) > 35
    manual = (Path(__file__).parents[2] / "docs/how-to/scikit-learn.md").read_text()
    assert all(name in manual for name in expected_failures if "sparse" not in name)
