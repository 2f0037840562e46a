"""Choosing the shards, the tier and the batch size, from a prediction of each rank's memory.

Plans are made on the driver. This package reads no data, and imports neither Dask nor XGBoost.
"""
