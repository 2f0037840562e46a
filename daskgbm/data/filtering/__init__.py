"""Selecting rows by SQL condition, holdout or row limit.

The driver parses a condition (`sql`) and chooses the splits for a limit (`limit`). The workers skip the files and row
groups that cannot match (`pruning`), and drop the remaining unselected rows while they read (`row_filter`).
"""
