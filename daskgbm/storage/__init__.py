"""Reading and writing local paths and object stores through fsspec, on the driver and on the workers."""
