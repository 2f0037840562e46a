"""Selecting rows, by SQL condition, holdout or limit, while they are read."""
