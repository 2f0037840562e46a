"""Dask preloads for the workers of a local cluster.

Each is a module, because Dask writes a preload that is given as code to a temporary file, which a kill leaves behind.
"""
