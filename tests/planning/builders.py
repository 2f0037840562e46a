"""Workloads and workers for the planner's tests."""

import math

from daskgbm.planning.inputs import TableShape, TreeShape, WorkerResources, Workload
from daskgbm.planning.matrix.feature_shape import FeatureShape

GIB = 2**30
MAX_SPLITS = 128


def make_workload(rows, width=100, *, gpu=False, present=1.0, depth=6, eval_rows=0, spilled=False, samplable=False):
    """Return a job on ``width`` float32 features of 256 bins, each with a value in ``present`` of the rows."""

    def make_table(table_rows):
        return TableShape(
            split_rows=dict.fromkeys(range(min(table_rows, MAX_SPLITS)), math.ceil(table_rows / MAX_SPLITS)),
            features=(FeatureShape(256, present),) * width,
            row_bytes=4 * width,
            decoder_bytes=2**20,
            spilled=spilled,
        )

    evals = (make_table(eval_rows),) if eval_rows else ()
    return Workload(make_table(rows), evals, TreeShape(max_depth=depth), gpu, samplable=samplable)


def make_workers(count, *, ram=8 * GIB, vram=0, disk=1000 * GIB):
    """Return equal workers that share one scratch disk."""
    return [
        WorkerResources(
            address=f"tcp://{index}",
            name=str(index),
            threads=2,
            ram=ram,
            ram_in_use=GIB // 5,
            scratch="/scratch",
            disk="shared disk",
            disk_free=disk,
            vram=vram,
        )
        for index in range(count)
    ]
