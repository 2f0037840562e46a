"""Estimators for scikit-learn, which need the ``sklearn`` extra. They run on the driver, and train on the cluster."""

from daskgbm.sklearn.estimators import DaskGBMClassifier, DaskGBMRanker, DaskGBMRegressor

__all__ = ["DaskGBMClassifier", "DaskGBMRanker", "DaskGBMRegressor"]
