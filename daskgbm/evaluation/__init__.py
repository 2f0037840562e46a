"""Computing a saved model's metrics on a dataset of any size, in one pass.

Each worker accumulates the metrics of its shard, and the driver merges the results.
"""
