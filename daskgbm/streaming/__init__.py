"""Streaming a rank's rows from their splits into an XGBoost matrix, in bounded memory. This runs on the workers.

`loader` reads and encodes the batches, and `matrix` feeds them to XGBoost. `spill`, `partition_cache` and `page_file`
keep rows on the scratch disk.
"""
