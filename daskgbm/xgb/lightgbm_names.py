"""XGBoost's names for what LightGBM calls otherwise, for error messages.

The name that is spelt most alike often means something else, as ``binary:hinge`` does for ``binary``.
"""

OBJECTIVES = {
    "binary": "binary:logistic",
    "cross_entropy": "reg:logistic",
    "gamma": "reg:gamma",
    "huber": "reg:pseudohubererror",
    "l1": "reg:absoluteerror",
    "l2": "reg:squarederror",
    "lambdarank": "rank:ndcg",
    "mae": "reg:absoluteerror",
    "mse": "reg:squarederror",
    "multiclass": "multi:softprob",
    "poisson": "count:poisson",
    "quantile": "reg:quantileerror",
    "regression": "reg:squarederror",
    "regression_l1": "reg:absoluteerror",
    "regression_l2": "reg:squarederror",
    "rmse": "reg:squarederror",
    "softmax": "multi:softprob",
    "tweedie": "reg:tweedie",
}
METRICS = {
    "average_precision": "aucpr",
    "binary_error": "error",
    "binary_logloss": "logloss",
    "l1": "mae",
    "l2": "rmse",
    "mse": "rmse",
    "multi_error": "merror",
    "multi_logloss": "mlogloss",
}
PARAMETERS = {
    "bagging_fraction": "subsample",
    "feature_fraction": "colsample_bytree",
    "feature_fraction_bynode": "colsample_bynode",
    "lambda_l1": "alpha",
    "lambda_l2": "lambda",
    "metric": "eval_metric",
    "min_child_samples": "min_child_weight",
    "min_data_in_leaf": "min_child_weight",
    "min_gain_to_split": "gamma",
    "min_split_gain": "gamma",
    "min_sum_hessian_in_leaf": "min_child_weight",
    "num_leaves": "max_leaves",
    "num_threads": "nthread",
}
