"""On the driver, the workers of one attempt.

`worker_pool` runs jobs on the workers that `claims` has reserved. Each worker has a `channel`, and all channels share
the connection of one `relay_client` to the `relay`, which alone runs on the scheduler. `membership` lists the cluster's
workers, and `failures` explains their failures.
"""

from daskgbm.cluster.pool.failures import RetryableError, version_mismatch_error
from daskgbm.cluster.pool.membership import WorkerInfo, wait_for_workers
from daskgbm.cluster.pool.worker_pool import STALL_SECONDS, WorkerPool

__all__ = ["STALL_SECONDS", "RetryableError", "WorkerInfo", "WorkerPool", "version_mismatch_error", "wait_for_workers"]
