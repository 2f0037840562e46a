"""Access to a worker's spill, which lasts from the survey to the end of the run, and so outlives a failed attempt.

The spill is a leased cache under the run's id. It is freed with the last attempt, or else when the run's lease ends.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from daskgbm.cluster.leases import Pin, get_registry
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.errors import is_full_disk, scratch_full_error
from daskgbm.planning.batch_sizes import spill_budget
from daskgbm.planning.inputs import WorkerResources
from daskgbm.streaming.spill import Spill

#: The key of the spill's pin in the worker's context.
_SPILL = "spill"


def get_spill(context: WorkerContext, worker: WorkerResources) -> Spill:
    """Return the worker's spill: the one that an earlier attempt of the run has left, or else a new one."""
    memory_budget = spill_budget(worker.ram)

    def create() -> Spill:
        # The attempt's own folder goes with the attempt. The file has no name, so it needs no folder of its own.
        return Spill(context.scratch_dir.parent, memory_budget, worker.address, context.run_id)

    def is_kept(spill: Spill) -> bool:
        return context.will_retry and bool(context.run_id)

    def pin() -> Pin[Spill]:
        pinned = get_registry(context.worker).pin(context.run_id, create, context.timeouts.spill_lease, keep_if=is_kept)
        spill = pinned.cache
        spill.set_memory_budget(memory_budget)

        def unpin() -> None:
            try:
                if is_kept(spill):
                    spill.move_to_disk()  # The next attempt measures the worker's free memory.
            finally:
                pinned.close()

        return Pin(spill, unpin)

    return context.get_or_create(_SPILL, pin).cache


def move_spill_to_disk(context: WorkerContext) -> None:
    """Free the RAM of the worker's spill, if it has one, and keep the rows for a retry as far as the disk has room."""
    if (spill := _find_spill(context)) is not None:
        spill.move_to_disk()


def list_spilled_splits(context: WorkerContext, _: None = None) -> list[tuple[int, int]]:
    """Return the dataset key and the index of each split in the worker's spill. This can be run as a job."""
    spill = _find_spill(context)
    return [] if spill is None else spill.list_splits()


def free_spill(context: WorkerContext, _: None = None) -> bool:
    """Free the worker's spill, and return whether it held any split. This can be run as a job."""
    had_splits = bool(list_spilled_splits(context))
    context.drop(_SPILL)
    get_registry(context.worker).free(context.run_id)
    return had_splits


def _find_spill(context: WorkerContext) -> Spill | None:
    return cast(Spill | None, get_registry(context.worker).find(context.run_id))


@contextmanager
def explain_full_scratch(context: WorkerContext) -> Iterator[None]:
    """Turn an OSError for a full disk into an error that names the worker and its scratch folder."""
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise scratch_full_error(context.worker.name, context.scratch_root) from None
