"""A worker's spill, which lasts from the survey until the matrices are built."""

from collections.abc import Iterator
from contextlib import contextmanager

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.errors import is_full_disk, scratch_full_error
from daskgbm.planning.inputs import WorkerResources
from daskgbm.planning.memory import spill_budget
from daskgbm.streaming.spill import Spill

SPILL = "spill"


def get_spill(context: WorkerContext, worker: WorkerResources) -> Spill:
    return context.get_or_create(SPILL, lambda: Spill(context.scratch_dir, spill_budget(worker.ram), worker.address))


@contextmanager
def explain_full_scratch(context: WorkerContext) -> Iterator[None]:
    """Explains a write to the scratch disk that fails for want of room."""
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise scratch_full_error(context.worker.name, context.scratch_root) from None
