"""The statistics of one pass over a dataset. Workers fill them, and the driver merges them."""
