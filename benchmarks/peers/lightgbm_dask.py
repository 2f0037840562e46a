"""The usual lightgbm.dask program, with trees of XGBoost's size and its learning rate."""

import common
import lightgbm

if __name__ == "__main__":
    options = common.parse_arguments()
    with common.start_client(options) as client:
        frame = common.open_lazy_frame(options.data)
        model = lightgbm.DaskLGBMClassifier(
            client=client,
            n_estimators=options.rounds,
            max_depth=options.depth,
            num_leaves=2**options.depth,
            learning_rate=0.3,
            reg_lambda=1,
            device_type=options.device,
            verbose=-1,
        )
        model.fit(frame.drop(columns="label"), frame["label"]).booster_.save_model(options.model)
