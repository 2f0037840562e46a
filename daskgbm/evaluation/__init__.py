"""A saved model's metrics on a dataset of any size, in one pass."""
