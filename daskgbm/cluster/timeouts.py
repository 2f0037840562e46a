"""How long the driver and the workers wait for each other. The driver chooses, and sends its choice to the workers."""

from dataclasses import dataclass

import dask

#: A worker holds its messages back for this long, so that they travel in few replies. In a large pool it is longer.
POLL_SECONDS = 0.25
#: How long to wait for answers that the run can do without: why a worker died, and that the leased caches are freed.
OPTIONAL_ANSWER_SECONDS = 2.0

#: The polls of a large pool are held for so long that all workers together answer about this many in a second.
_POLLS_PER_SECOND = 128
#: At least this many polls fit into the time after which a silent worker or driver is given up.
_POLLS_PER_TIMEOUT = 4


@dataclass(frozen=True)
class Timeouts:
    """The time limits that are not options of the user's, all in seconds."""

    #: How long the driver waits while the cluster has no worker at all.
    empty_cluster: float = 120.0
    #: How long the driver waits for the first cause, after a failure that may only follow from another worker's.
    first_cause: float = 5.0
    #: How long the driver waits for the workers to stop their jobs, when no further attempt needs the workers.
    release: float = 10.0
    #: How long the driver waits for a worker to restart. A worker with a GPU takes a while to import its libraries.
    restart: float = 60.0

    #: A reserved worker that hears nothing from its driver for this long stops its job and frees what the job held.
    driver_silence: float = 15.0
    #: How long a failed job waits for the driver to receive its report.
    failure_delivery: float = 5.0
    #: How long a rank that was told to stop may stay blocked before its worker is restarted.
    stop: float = 5.0
    #: Before a retry a CPU rank gets longer, because the retry can use the partitions that its worker holds.
    stop_before_retry: float = 30.0
    #: How long XGBoost's event loop must have been gone before a rank counts as deadlocked.
    deadlock: float = 2.0

    #: How often the driver renews a `Lease`.
    lease_renewal: float = 5.0
    #: How long a worker keeps prepared matrices without a renewal.
    matrix_lease: float = 60.0
    #: How long a worker keeps the spill of a failed attempt without a renewal.
    spill_lease: float = 60.0
    #: How long a worker keeps a run's partitions without a renewal. None comes between two attempts.
    partition_lease: float = 600.0


def choose_poll_seconds(workers: int, silence_seconds: float) -> float:
    """Return how long each worker of a pool holds a poll. ``silence_seconds`` is the least silence that ends a run.

    A long poll delays only progress reports. A result, a failure and a worker's death still arrive at once.
    """
    return max(POLL_SECONDS, min(workers / _POLLS_PER_SECOND, silence_seconds / _POLLS_PER_TIMEOUT))


def load_timeouts() -> Timeouts:
    """Return the defaults, with any overrides from ``daskgbm.timeouts`` in this process's Dask configuration.

    The overrides let a test shorten the waits of a whole training. They are not part of the public interface.
    """
    return Timeouts(**dask.config.get("daskgbm.timeouts", {}))
