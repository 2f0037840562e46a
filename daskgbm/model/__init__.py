"""The finished XGBoost model: exporting it, reading its schema, scoring rows with it, and warm starts from it.

The driver exports models. The workers and `daskgbm.load` score rows, so nothing here may import Dask.
"""
