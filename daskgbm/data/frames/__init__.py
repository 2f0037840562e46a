"""Reading Dask collections and in-memory frames and arrays."""
