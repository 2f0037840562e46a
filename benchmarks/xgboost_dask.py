"""The usual xgboost.dask program, from a folder of Parquet files to a saved model."""

import sys
from pathlib import Path

import dask.dataframe
import pandas
import xgboost.dask
from distributed import Client


def main(folder: str, model: str, rounds: str) -> None:
    with Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        # With read_parquet, Dask fuses the reads of X and of y differently, and xgboost.dask refuses them.
        frame = dask.dataframe.from_map(lambda path: pandas.read_parquet(path), sorted(Path(folder).iterdir()))
        matrix = xgboost.dask.DaskQuantileDMatrix(client, frame.drop(columns="label"), frame["label"])
        params = {"objective": "binary:logistic", "max_depth": 6}
        xgboost.dask.train(client, params, matrix, int(rounds))["booster"].save_model(model)


if __name__ == "__main__":
    main(*sys.argv[1:])
