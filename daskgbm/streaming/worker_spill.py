"""Access to a worker's spill, which lasts from the survey until the matrices are built."""

from collections.abc import Iterator
from contextlib import contextmanager

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.errors import is_full_disk, scratch_full_error
from daskgbm.planning.inputs import WorkerResources
from daskgbm.planning.memory import spill_budget
from daskgbm.streaming.spill import Spill

#: The key of the spill in the worker's context.
SPILL = "spill"


def get_spill(context: WorkerContext, worker: WorkerResources) -> Spill:
    """Return the worker's spill, which is created on the first call."""
    return context.get_or_create(SPILL, lambda: Spill(context.scratch_dir, spill_budget(worker.ram), worker.address))


@contextmanager
def explain_full_scratch(context: WorkerContext) -> Iterator[None]:
    """Turn an OSError for a full disk into an error that names the worker and its scratch folder."""
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise scratch_full_error(context.worker.name, context.scratch_root) from None
