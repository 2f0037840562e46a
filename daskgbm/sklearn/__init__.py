"""Estimators for scikit-learn. They need the ``sklearn`` extra."""

from daskgbm.sklearn.estimators import DaskGBMClassifier, DaskGBMRanker, DaskGBMRegressor

__all__ = ["DaskGBMClassifier", "DaskGBMRanker", "DaskGBMRegressor"]
