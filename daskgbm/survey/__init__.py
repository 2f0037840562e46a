"""The survey: statistics from one pass over a dataset. Each worker collects its own, and the driver merges them."""
