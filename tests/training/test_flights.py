"""A real table, the flights as they are shipped, gives plain XGBoost's error on held-out rows."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import root_mean_squared_error

import daskgbm
from tests.helpers import CPU, flights_zip, train_plain, xgboost_features

PARAMS = {"max_depth": 4}
ROUNDS = 30
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Leaving out")]


@pytest.fixture(scope="module")
def flights(tmp_path_factory):
    """Return a file without every fifth row, the held-out rows as a frame, and plain XGBoost's error on them."""
    header, *lines = zipfile.ZipFile(flights_zip()).read("flights.csv").splitlines(keepends=True)
    path = tmp_path_factory.mktemp("flights") / "flights.csv"
    path.write_bytes(header + b"".join(line for i, line in enumerate(lines) if i % 5))

    frame = pd.read_csv(flights_zip()).rename(columns={"arr_delay": "y"}).dropna(subset="y")
    frame["time_hour"] = (pd.to_datetime(frame.time_hour) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    train = frame[frame.index % 5 != 0]
    held_out = frame[frame.index % 5 == 0].copy()
    for name in ("tailnum", "dest"):  # Plain XGBoost refuses unseen categories, so they are made missing.
        held_out[name] = held_out[name].where(held_out[name].isin(train[name]))

    predicted = train_plain(PARAMS, train, ROUNDS).inplace_predict(xgboost_features(held_out))
    return path, held_out, root_mean_squared_error(held_out.y, predicted)


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("tier", ["memory", "host", "disk"])
def test_the_score_is_plain_xgboosts(cluster_of, flights, tmp_path, workers, tier):
    path, held_out, expected_rmse = flights
    client = cluster_of(workers)
    data = daskgbm.Dataset(path, label="arr_delay")
    daskgbm.train(client, PARAMS | CPU, data, ROUNDS, tier=tier, out=tmp_path)
    predicted = xgboost.Booster(model_file=tmp_path / "model.ubj").inplace_predict(xgboost_features(held_out))
    assert root_mean_squared_error(held_out.y, predicted) == pytest.approx(expected_rmse, rel=0.015)

    if tier == "disk":
        scored = daskgbm.predict(client, tmp_path, daskgbm.Dataset(flights_zip())).compute(scheduler=client)
        assert len(scored) == 336_776
        np.testing.assert_array_equal(scored.prediction.to_numpy()[held_out.index], predicted)
