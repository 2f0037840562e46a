"""Batch prediction for files, frames and arrays.

The driver checks the request and divides the rows into tasks. The tasks score the rows on the workers.
"""
