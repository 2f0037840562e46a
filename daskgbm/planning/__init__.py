"""Shards, tiers and memory. Pure: no I/O, no Dask, no XGBoost."""
