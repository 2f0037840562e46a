"""XGBoost's names for LightGBM's objectives, metrics and parameters, for the suggestions in error messages.

Spelling alone would mislead: the XGBoost name nearest to LightGBM's ``binary`` is ``binary:hinge``.
"""

from collections.abc import Iterable, Mapping

from daskgbm.text import did_you_mean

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


def suggest(name: str, from_lightgbm: Mapping[str, str], known: Iterable[str]) -> str:
    """Return a sentence that offers XGBoost's name for ``name``, or an empty string if there is nothing to offer.

    ``from_lightgbm`` is one of the tables above. A name that is not in it is matched by spelling against ``known``.
    """
    if name in from_lightgbm:
        return f" That is LightGBM's name. Did you mean {from_lightgbm[name]!r}?"
    return did_you_mean(name, known)
