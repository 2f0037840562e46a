"""The limit on categories, class weights, and the plan's warnings about features."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

import daskgbm
from daskgbm import Dataset, InputError
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

PARAMS = {"max_depth": 3}
BINARY = PARAMS | {"objective": "binary:logistic"}
TABLE = mixed_table()
# Rounding gives each value its own bin. Otherwise plain XGBoost would place its bins by the class weights too.
FRAUD = TABLE.round(1).assign(y=np.where(TABLE.y > 5, "fraud", "honest"))


@pytest.mark.parametrize(("rows", "form"), [(3000, "parquet"), (300_000, "parquet"), (300_000, "csv")])
@pytest.mark.slow
def test_the_most_frequent_categories_stay_and_the_rest_are_missing(client, tmp_path, rows, form):
    random = np.random.default_rng(0)
    ids = np.where(random.random(rows) < 0.4, random.zipf(1.3, rows), random.integers(10**9, size=rows))
    table = pd.DataFrame({"shop": [f"m{shop_id}" for shop_id in ids], "y": ids % 3 + random.normal(size=rows)})
    getattr(table, f"to_{form}")(tmp_path / f"all.{form}", index=False)
    result = daskgbm.train(client, PARAMS | CPU, Dataset(tmp_path, label="y", max_categories=20), 3)

    counts = Counter(table.shop)
    top = sorted(counts, key=lambda shop: (-counts[shop], shop))[:20]
    capped = table.assign(shop=table.shop.where(table.shop.isin(top)))
    expected = train_plain(PARAMS, capped, 3).inplace_predict(xgboost_features(capped))
    np.testing.assert_allclose(daskgbm.load(result).predict(table), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("class_weight", "sklearn_class_weight"), [("balanced", "balanced"), ({"fraud": 7}, {"honest": 1, "fraud": 7})]
)
@pytest.mark.slow
def test_class_weights_multiply_the_training_rows_weights_and_no_others(
    trio, notices, class_weight, sklearn_class_weight
):
    table = FRAUD.assign(w=TABLE["count"] % 3 + 1.0)
    data = Dataset(table, label="y", weight="w")
    result = daskgbm.train(
        trio, BINARY | CPU, data, 3, evals=[(data, "train")], class_weight=class_weight, positive_class="fraud"
    )

    weights = compute_sample_weight(sklearn_class_weight, table.y)
    expected = train_plain(BINARY, table.assign(y=table.y == "fraud", w=table.w * weights), 3, "w")
    assert_same_predictions(result.booster, expected, xgboost_features(table, "w"))
    loss = log_loss(table.y == "fraud", expected.inplace_predict(xgboost_features(table, "w")), sample_weight=table.w)
    assert result.history["train"]["logloss"][-1] == pytest.approx(loss, rel=1e-5)
    assert "not calibrated" in notices.getvalue()
    assert daskgbm.load(result).classes == ["honest", "fraud"]


def test_zero_can_be_the_positive_class(client):
    table = TABLE.assign(y=(TABLE.y > 3).astype(int))
    result = daskgbm.train(client, BINARY | CPU, Dataset(table, label="y"), 2, positive_class=0)
    assert_same_predictions(
        result.booster, train_plain(BINARY, table.assign(y=1 - table.y), 2), xgboost_features(table)
    )


def test_training_refuses_a_negative_class_weight_before_a_cluster_is_needed():
    with pytest.raises(InputError, match="0 or more"):
        daskgbm.train(None, BINARY | CPU, Dataset(FRAUD, label="y"), class_weight={"fraud": -1})


def test_the_plan_warns_of_harmful_features_and_of_nothing_else(client, tmp_path):
    table = TABLE.assign(
        serial=np.arange(3000),
        account=10**9 + TABLE["count"],
        day=pd.date_range("2024-01-01", periods=3000, freq="h"),
        same=1.5,
    )
    plan = daskgbm.plan(client, CPU, Dataset(write_parquet(table, tmp_path), label="y"), valid_where="serial >= 2500")
    expected = {"serial": "like an id", "account": "float32", "day": "past the training range", "same": "Constant"}
    for warning, (name, words) in zip(plan.warnings, expected.items(), strict=True):
        assert repr(name) in warning
        assert words in warning
    assert "like an id" in str(plan)

    assert not daskgbm.plan(client, CPU, Dataset(TABLE, label="y"), valid_fraction=0.2).warnings
