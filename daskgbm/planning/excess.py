"""Comparing a worker's measured peaks with its plan."""

from daskgbm.planning.plan import WorkerPlan
from daskgbm.text import format_size

#: A peak counts as an excess if it is more than this many times the plan.
_TOLERANCE = 1.05


def describe_excess(worker: WorkerPlan, *, ram_peak: int, vram_peak: int) -> str | None:
    """Return a sentence on how far the worker has passed its plan, or ``None`` if it has not."""
    for memory_name, peak, planned, limit in (
        ("RAM", ram_peak, worker.ram_bytes, worker.ram_limit_bytes),
        ("VRAM", vram_peak, worker.vram_bytes, worker.vram_limit_bytes),
    ):
        if peak > _TOLERANCE * planned:
            return (
                f"Worker {worker.name} passed its plan: it used {format_size(peak)} of {memory_name}, where "
                f"{format_size(planned)} was planned. Its limit is {format_size(limit)}."
            )
    return None
