"""Training: `config` checks the arguments, `driver` and `preprocessing` run in the caller, and `worker` on Dask."""
