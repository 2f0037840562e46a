"""Predicting inside the caller's own process. Nothing here may import Dask."""
