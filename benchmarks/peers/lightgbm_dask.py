"""The usual lightgbm.dask program, with trees of XGBoost's size and its learning rate."""

import common
import lightgbm

if __name__ == "__main__":
    options = common.parse_arguments()
    # Half of GOSS's rows are those with the largest gradients, and half are drawn from the others.
    goss = {"data_sample_strategy": "goss", "top_rate": options.subsample / 2, "other_rate": options.subsample / 2}
    with common.start_client(options) as client:
        frame = common.open_lazy_frame(options.data)
        model = lightgbm.DaskLGBMClassifier(
            client=client,
            n_estimators=options.rounds,
            max_depth=options.depth,
            num_leaves=2**options.depth,
            learning_rate=options.eta,
            reg_lambda=1,
            device_type=options.device,
            verbose=-1,
            **(goss if options.subsample < 1 else {}),
        )
        model.fit(frame.drop(columns="label"), frame["label"]).booster_.save_model(options.model)
