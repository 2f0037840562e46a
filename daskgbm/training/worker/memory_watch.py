"""Telling the driver as soon as a rank has passed its planned memory, since the rank may not live to the end."""

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.devices.vram import VramMonitor
from daskgbm.planning.excess import describe_excess
from daskgbm.planning.plan import WorkerPlan
from daskgbm.training.protocol import MemoryPeaks, PlanPassed


class MemoryWatch:
    """Compares one rank's peaks with its plan. It lives on a worker for one attempt."""

    def __init__(self, context: WorkerContext, plan: WorkerPlan, vram: VramMonitor) -> None:
        self._context = context
        self._plan = plan
        self._vram = vram
        self._has_reported = False

    def check(self) -> MemoryPeaks:
        """Return the peaks so far. The first time that they pass the plan, tell the driver."""
        peaks = MemoryPeaks(ram=self._context.peak_memory.read(), vram=self._vram.peak_bytes)
        excess = describe_excess(self._plan, ram_peak=peaks.ram, vram_peak=peaks.vram)
        if excess and not self._has_reported:
            self._has_reported = True
            self._context.send(PlanPassed(excess))
        return peaks
