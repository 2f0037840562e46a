"""Local paths and object stores, through fsspec."""
