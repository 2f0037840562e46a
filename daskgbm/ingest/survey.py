"""Surveying a dataset on the cluster: each worker surveys some splits, and the driver merges the results.

`SurveyRunner` runs on the driver. The functions that take a `WorkerContext` run on the workers.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.cluster.pool import WorkerPool
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.batches import iter_batches
from daskgbm.data.core.kinds import row_bytes
from daskgbm.devices.cpu import Device
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.unseen_categories import find_unseen_categories, warn_of_unseen_categories
from daskgbm.events import Listener
from daskgbm.ingest.split_assignment import assign_source_splits
from daskgbm.planning.inputs import WorkerResources
from daskgbm.planning.memory import cpu_batch_rows
from daskgbm.streaming.loader import DatasetShard
from daskgbm.streaming.prefetch import prefetch
from daskgbm.streaming.worker_spill import explain_full_scratch, get_spill
from daskgbm.survey.survey import Survey

T = TypeVar("T")
_SplitInspection = Callable[[WorkerContext, WorkerResources, DatasetShard], T]

#: The working memory that surveying needs for each row of a batch, besides the row itself.
_SURVEY_BYTES_PER_ROW = 32


@dataclass(frozen=True)
class SurveyResult:
    """The merged survey of a whole dataset."""

    shard: DatasetShard
    survey: Survey
    #: For each split, the index of the worker that read it, and that may have spilled it.
    readers: dict[int, int]


@dataclass(frozen=True)
class _SurveyJob:
    """One worker's part of a survey."""

    shard: DatasetShard
    empty_survey: Survey
    worker: WorkerResources
    spills: bool


@dataclass(frozen=True)
class SurveyRunner:
    """Runs surveys on the workers of one attempt."""

    pool: WorkerPool
    workers: Sequence[WorkerResources]
    #: Whether the workers keep a local copy of rows that are slow to read (text or remote files), for training.
    spills: bool
    listener: Listener

    def survey(self, dataset: DatasetShard, empty_survey: Survey) -> SurveyResult:
        """Read the whole dataset once. Each worker fills its own copy of ``empty_survey``."""
        source = dataset.source
        splits_by_address = assign_source_splits(
            source, [worker.address for worker in self.workers], prefer_holders=True
        )
        jobs = {}
        readers = {}
        for worker_index, worker in enumerate(self.workers):
            if split_indices := [split.index for split in splits_by_address[worker.address]]:
                shard = dataset.select_splits(split_indices)
                jobs[worker.address] = _SurveyJob(shard, empty_survey, worker, self.spills)
                readers.update(dict.fromkeys(split_indices, worker_index))

        self.listener.begin("Surveying", source.rows)
        merged, *others = self.pool.run(_survey_shard, jobs, self.report_rows).values()
        while others:
            merged.merge(others.pop())  # Popping frees each worker's survey as soon as it is merged.
        merged.expand_sparse_features(source.spec)
        return SurveyResult(dataset, merged, readers)

    def report_rows(self, row_counts: list[int]) -> None:
        """Advance the progress bar by the rows that the workers say they have read."""
        self.listener.advance(sum(row_counts))

    def warn_of_unseen_categories(self, surveyed: SurveyResult, layout: Layout) -> None:
        """Warn if the first rows of an eval set have categories that the training set lacks."""
        unseen = self._run_on_first_split(surveyed, partial(_find_unseen_categories, layout))
        warn_of_unseen_categories(unseen, surveyed.shard.source.spec.display_name, layout)

    def find_integer_columns(self, surveyed: SurveyResult, names: list[str]) -> set[str]:
        """Return those of the named columns whose first rows are all whole numbers."""
        return self._run_on_first_split(surveyed, partial(_find_integer_columns, names))

    def _run_on_first_split(self, surveyed: SurveyResult, function: _SplitInspection[T]) -> T:
        """Apply the function to the first split that has rows, on the worker that surveyed that split."""
        first_split = min(surveyed.survey.kept_rows)
        reader = self.workers[surveyed.readers[first_split]]
        job = (function, reader, surveyed.shard.select_splits([first_split]))
        return self.pool.run(_inspect_first_split, {reader.address: job})[reader.address]


def _survey_shard(context: WorkerContext, job: _SurveyJob) -> Survey:
    pieces = job.shard.read(get_spill(context, job.worker) if job.spills else None)
    bytes_per_row = row_bytes(job.shard.roles.column_kinds.values()) + _SURVEY_BYTES_PER_ROW
    batch_rows = cpu_batch_rows(bytes_per_row, job.worker.ram // 2)
    batches = prefetch(iter_batches(pieces, batch_rows), lambda batch: batch.table.nbytes, 1)
    survey = job.empty_survey
    with explain_full_scratch(context), closing(batches):
        survey.fill(batches, job.worker.threads, context.send)
    Device().trim()
    return survey


def _inspect_first_split(context: WorkerContext, job: tuple[_SplitInspection[T], WorkerResources, DatasetShard]) -> T:
    function, worker, shard = job
    return function(context, worker, shard)


def _find_unseen_categories(
    layout: Layout, context: WorkerContext, worker: WorkerResources, shard: DatasetShard
) -> dict[str, list[str]]:
    with explain_full_scratch(context):
        return find_unseen_categories(shard.read(get_spill(context, worker)), layout)


def _find_integer_columns(
    names: list[str], context: WorkerContext, worker: WorkerResources, shard: DatasetShard
) -> set[str]:
    with closing(shard.source.read({}, names)) as pieces:
        first_rows = next(pieces).rows
    return {name for name in names if _holds_whole_numbers(first_rows.column(name))}


def _holds_whole_numbers(values: pa.Array) -> bool:
    if pa.types.is_string(values.type):
        return bool(pc.all(pc.match_substring_regex(values, r"^[+-]?\d+([.,]0)?$")).as_py())
    if pa.types.is_float64(values.type):  # pandas stores an integer column with missing values as float64.
        numbers = values.to_numpy(zero_copy_only=False)
        finite = numbers[np.isfinite(numbers)]
        return bool(finite.size and not (finite % 1).any())
    return bool(pa.types.is_integer(values.type) or getattr(values.type, "scale", None) == 0)
