"""The table that the self-test trains on, and the reference model that plain XGBoost trains on it."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xgboost

LABEL = "label"
WEIGHT = "weight"
ONE_HOT = tuple(f"shop_{number}" for number in range(5))
WITH_MISSING_VALUES = ("age", "city")
ROUNDS = 5
#: A GPU rounds its sums differently. The trees are shallow and the effects strong, so that no two splits nearly tie.
PARAMS: dict[str, Any] = {
    "objective": "binary:logistic",
    "eval_metric": ["auc", "logloss"],
    "max_depth": 3,
    "eta": 0.7,
    # XGBoost's default differs between versions, and the older default would rule the bundle out.
    "max_cat_to_onehot": 16,
}
_ROWS = 12_000
_CITY_EFFECTS = {"Accra": -1.5, "Lima": 0.2, "Oslo": 2.0, "Pune": -0.4}


@dataclass(frozen=True)
class Reference:
    """The result of plain XGBoost, in one process on the CPU."""

    predictions: np.ndarray[Any, Any]
    history: dict[str, Any]


def make_table() -> pd.DataFrame:
    """Return the table, which has the same rows every time.

    The numeric columns have so few distinct values that every quantile sketch finds the same bin edges.
    """
    random = np.random.default_rng(0)
    amount = random.integers(0, 40, _ROWS).astype(np.float32)
    age = np.where(random.random(_ROWS) < 0.2, np.nan, random.integers(0, 20, _ROWS)).astype(np.float32)
    city = pd.Series(random.choice(list(_CITY_EFFECTS), _ROWS)).mask(random.random(_ROWS) < 0.1)
    shop = random.integers(0, len(ONE_HOT), _ROWS)

    margin = (amount - 20) / 12 + np.where(np.isnan(age), 1.5, (age - 10) / 8)
    margin += city.map(_CITY_EFFECTS).fillna(0).to_numpy(float) + np.array([1.8, -1.2, 0, 0.4, -0.6])[shop]

    table = pd.DataFrame({"amount": amount, "age": age, "city": city})
    for number, name in enumerate(ONE_HOT):
        table[name] = shop == number
    table[LABEL] = (margin > random.logistic(size=_ROWS)).astype(np.int8)
    # The weights depend on the label, so that a run which lost them would be far off.
    table[WEIGHT] = (0.5 + random.random(_ROWS) + table[LABEL]).astype(np.float32)
    return table


def encode_as_parquet(table: pd.DataFrame, num_files: int) -> list[bytes]:
    """Divide the rows evenly among Parquet files, and return the content of each file."""
    files = []
    for rows in np.array_split(np.arange(len(table)), num_files):
        stream = io.BytesIO()
        table.iloc[rows].to_parquet(stream, index=False)
        files.append(stream.getvalue())
    return files


def build_dmatrix(table: pd.DataFrame) -> xgboost.DMatrix:
    features = table.drop(columns=[LABEL, WEIGHT])
    if "city" in features:
        features = features.astype({"city": pd.CategoricalDtype(sorted(_CITY_EFFECTS))})
    return xgboost.DMatrix(features, table[LABEL], weight=table[WEIGHT], enable_categorical=True)


def train_reference(table: pd.DataFrame, few_rows: int) -> Reference:
    """Train plain XGBoost. The eval set ``train`` is the whole table, and ``few`` is its first ``few_rows`` rows."""
    matrix = build_dmatrix(table)
    history: dict[str, Any] = {}
    evals = [(matrix, "train"), (build_dmatrix(table[:few_rows]), "few")]
    with xgboost.config_context(verbosity=0):  # XGBoost would warn that so few rows may have no AUC.
        booster = xgboost.train(PARAMS, matrix, ROUNDS, evals=evals, evals_result=history, verbose_eval=False)
    return Reference(booster.predict(matrix), history)
