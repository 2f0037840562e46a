"""Reading Dask collections and in-memory frames and arrays.

The driver builds one Dask graph for all inputs (`graphs`). The workers convert each partition to Arrow (`to_arrow`) and
cache it. A cached partition is then read as if it were a file (`partition`).
"""
