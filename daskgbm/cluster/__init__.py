"""Starting Dask workers, running jobs on them, and noticing their failures. The package knows nothing of training.

The driver reserves workers with a `pool.WorkerPool`, whose requests pass through the scheduler. On a worker,
`handlers` answers the requests, a `reservation.Reservation` runs and stops the jobs, and a job works with a
`worker_context.WorkerContext`. Each module says on which side it runs.
"""
