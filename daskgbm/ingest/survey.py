"""Opening and surveying a dataset on the workers."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.cluster.pool import WorkerPool
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.batches import iter_batches
from daskgbm.data.core.kinds import row_bytes
from daskgbm.data.source import Source
from daskgbm.devices.cpu import Device
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.unseen_categories import find_unseen_categories, warn_of_unseen_categories
from daskgbm.events import Listener
from daskgbm.planning.inputs import WorkerResources
from daskgbm.planning.memory import cpu_batch_rows
from daskgbm.planning.shards import assign_splits, rebalance
from daskgbm.streaming.loader import DatasetShard
from daskgbm.streaming.prefetch import prefetch
from daskgbm.streaming.worker_spill import explain_full_scratch, get_spill
from daskgbm.survey.survey import Survey

A = TypeVar("A")
R = TypeVar("R")


@dataclass(frozen=True)
class _Job:
    share: DatasetShard
    blank: Survey
    worker: WorkerResources
    spills: bool


class SurveyResult(NamedTuple):
    shard: DatasetShard
    survey: Survey
    #: The place among the workers of the one that read each split.
    readers: dict[int, int]


@dataclass(frozen=True)
class SurveyRunner:
    pool: WorkerPool
    workers: Sequence[WorkerResources]
    #: Whether they keep the rows that are costly to read, for training.
    spills: bool
    listener: Listener

    def survey(self, share: DatasetShard, blank: Survey) -> SurveyResult:
        source, workers = share.source, self.workers
        addresses, units = [worker.address for worker in workers], {unit[0].index: unit for unit in source.units()}
        rows = {first: sum(split.rows for split in unit) for first, unit in units.items()}
        preferred_workers = rebalance(rows, addresses, holders) if (holders := source.holders) else None
        shards = {
            address: [split.index for first in own for split in units[first]]
            for address, own in assign_splits(rows, addresses, preferred_workers).items()
        }
        jobs = {
            worker.address: _Job(share.select_splits(shards[worker.address]), blank, worker, self.spills)
            for worker in workers
            if shards[worker.address]
        }
        self.listener.begin("Surveying", source.rows)
        merged, *others = self.pool.run(_survey, jobs, lambda rows: self.listener.advance(sum(rows))).values()
        while others:
            merged.merge(others.pop())
        merged.expand(source.spec)
        return SurveyResult(
            share, merged, {split: place for place, splits in enumerate(shards.values()) for split in splits}
        )

    def warn_of_unseen_categories(self, surveyed: SurveyResult, layout: Layout) -> None:
        warn_of_unseen_categories(
            self._peek(surveyed, _unknown_levels, layout), surveyed.shard.source.spec.display_name, layout
        )

    def find_integer_columns(self, surveyed: SurveyResult, names: list[str]) -> set[str]:
        return self._peek(surveyed, _integers, names)

    def _peek(
        self,
        surveyed: SurveyResult,
        job: Callable[[WorkerContext, tuple[WorkerResources, DatasetShard, A]], R],
        question: A,
    ) -> R:
        """At the first split that has rows, on the worker that has read it."""
        first = min(surveyed.survey.kept_rows)
        reader = self.workers[surveyed.readers[first]]
        return self.pool.run(job, {reader.address: (reader, surveyed.shard.select_splits([first]), question)})[
            reader.address
        ]


def _unknown_levels(
    context: WorkerContext, question: tuple[WorkerResources, DatasetShard, Layout]
) -> dict[str, list[str]]:
    worker, share, layout = question
    with explain_full_scratch(context):
        return find_unseen_categories(share.read(get_spill(context, worker)), layout)


def _integers(context: WorkerContext, question: tuple[WorkerResources, DatasetShard, list[str]]) -> set[str]:
    _, share, names = question
    return stored_as_integers(share.source, names)


def _survey(context: WorkerContext, job: _Job) -> Survey:
    pieces = job.share.read(get_spill(context, job.worker) if job.spills else None)
    rows = cpu_batch_rows(row_bytes(job.share.roles.column_kinds.values()) + 32, job.worker.ram // 2)
    ready = prefetch(iter_batches(pieces, rows), lambda batch: batch.table.nbytes, 1)
    with explain_full_scratch(context), closing(ready):
        job.blank.fill(ready, job.worker.threads, context.send)
    Device().trim()
    return job.blank


def stored_as_integers(source: Source, names: list[str]) -> set[str]:
    """Judged by the first rows."""
    with closing(source.read({}, names)) as pieces:
        rows = next(pieces).rows

    def is_whole(values: pa.Array) -> bool:
        if pa.types.is_string(values.type):
            return bool(pc.all(pc.match_substring_regex(values, r"^[+-]?\d+([.,]0)?$")).as_py())
        if pa.types.is_float64(values.type):  # As pandas stores integers with gaps.
            plain = values.to_numpy(zero_copy_only=False)
            return bool(np.isfinite(plain).any() and not (plain[np.isfinite(plain)] % 1).any())
        return bool(pa.types.is_integer(values.type) or getattr(values.type, "scale", None) == 0)

    return {name for name in names if is_whole(rows.column(name))}
