"""The types and conversions that every reader of data shares: dataset specs, files, splits and column kinds.

The driver builds the specs, and the workers list, open and convert the files. Serving uses this package too, so
nothing here may import Dask.
"""
