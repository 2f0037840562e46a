"""The format of quantized datasets, and reading them. `daskgbm.quantizing` writes them.

The driver reads the `manifest`. Each worker gets a `source` with the places of its rows, and a `decoder` turns their
codes into the columns that XGBoost trains on. docs/reference/quantized-format.md describes the files.
"""
