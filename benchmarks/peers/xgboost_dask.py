"""The usual xgboost.dask program, from a folder of Parquet files to a saved model."""

from importlib.util import find_spec

import common
import xgboost.dask

if __name__ == "__main__":
    options = common.parse_arguments()
    with common.start_client(options) as client:
        frame = common.open_lazy_frame(options.data)
        if options.device == "cuda" and find_spec("dask_cudf"):
            frame = frame.to_backend("cudf")
        matrix = xgboost.dask.DaskQuantileDMatrix(
            client, frame.drop(columns="label"), frame["label"], enable_categorical=True
        )
        output = xgboost.dask.train(client, common.build_xgboost_params(options), matrix, options.rounds)
        output["booster"].save_model(options.model)
