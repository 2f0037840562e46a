"""Predicting inside the caller's own process, without a cluster. Nothing here may import Dask."""
