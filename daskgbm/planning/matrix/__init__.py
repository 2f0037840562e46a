"""The size of a row in XGBoost's binned matrix, on the CPU and on a GPU."""
