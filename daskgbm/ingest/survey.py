"""Surveying a dataset on the cluster: each worker surveys some splits, and the driver merges the results.

`SurveyRunner` runs on the driver. The functions that take a `WorkerContext` run on the workers.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.cluster.pool import WorkerPool
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.core.splits import Split
from daskgbm.data.roles import Roles
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.unseen_categories import find_unseen_categories
from daskgbm.events import Listener
from daskgbm.ingest.split_assignment import assign_readers
from daskgbm.ingest.survey_job import PartialSurvey, SurveyJob, survey_shard
from daskgbm.planning.inputs import WorkerResources
from daskgbm.streaming.loader import DatasetShard
from daskgbm.streaming.worker_spill import explain_full_scratch, get_spill
from daskgbm.survey.long_text import choose_long_text_limit
from daskgbm.survey.survey import Survey

T = TypeVar("T")
_SplitInspection = Callable[[WorkerContext, WorkerResources, DatasetShard], T]


@dataclass(frozen=True)
class SurveyResult:
    """The merged survey of a whole dataset."""

    shard: DatasetShard
    survey: Survey
    #: For each split, the index of the worker that read it, and that may have spilled it.
    readers: dict[int, int]


@dataclass
class _DatasetProgress:
    """The merged reports of one dataset's survey, which may be incomplete."""

    #: The dataset's key, splits and columns. The reports are of no use for any others.
    subject: tuple[int, Sequence[Split], Roles]
    survey: Survey
    surveyed_splits: set[int] = field(default_factory=set)


class SurveyProgress:
    """What the workers have surveyed so far. It lives on the driver across attempts, until the manifest is built."""

    def __init__(self) -> None:
        self._datasets: list[_DatasetProgress] = []

    def find(self, dataset: DatasetShard, empty_survey: Survey) -> _DatasetProgress:
        """Return the progress of this survey, which is new unless an earlier attempt began the same survey."""
        subject = (dataset.key, dataset.source.splits, dataset.roles)
        for progress in self._datasets:
            if progress.subject == subject:
                return progress
        progress = _DatasetProgress(subject, deepcopy(empty_survey))
        self._datasets.append(progress)
        return progress

    def clear(self) -> None:
        """Free the surveys, with their samples."""
        self._datasets.clear()


@dataclass(frozen=True)
class SurveyRunner:
    """Runs surveys on the workers of one attempt."""

    pool: WorkerPool
    workers: Sequence[WorkerResources]
    #: Whether the workers keep a local copy of rows that are slow to read (text or remote files), for training.
    spills: bool
    listener: Listener
    progress: SurveyProgress

    def survey(self, dataset: DatasetShard, empty_survey: Survey) -> SurveyResult:
        """Read the dataset once, except for the splits that an earlier attempt has surveyed."""
        source = dataset.source
        empty_survey.limit_long_text(choose_long_text_limit(min(worker.ram for worker in self.workers)))
        progress = self.progress.find(dataset, empty_survey)
        readers = assign_readers(source, [worker.address for worker in self.workers])

        splits_by_worker: dict[int, list[int]] = {}
        for split, worker_index in readers.items():
            if split not in progress.surveyed_splits:
                splits_by_worker.setdefault(worker_index, []).append(split)
        jobs = {}
        for worker_index, splits in splits_by_worker.items():
            worker = self.workers[worker_index]
            jobs[worker.address] = SurveyJob(dataset.select_splits(splits), empty_survey, worker, self.spills)

        def handle_messages(messages: list[PartialSurvey | int]) -> None:
            for report in messages:
                if isinstance(report, PartialSurvey):
                    progress.survey.merge(report.survey)
                    progress.surveyed_splits.update(report.splits)
            if row_counts := [message for message in messages if isinstance(message, int)]:
                self.report_rows(row_counts)

        self.listener.begin("Surveying", sum(job.shard.source.rows for job in jobs.values()))
        self.pool.run(survey_shard, jobs, handle_messages)

        # The caller changes its survey, so it gets a copy. The large sample is only ever sorted, and is shared.
        sample = progress.survey.sample
        survey = deepcopy(progress.survey, {id(sample): sample})
        survey.expand_sparse_features(source.spec)
        return SurveyResult(dataset, survey, readers)

    def report_rows(self, row_counts: list[int]) -> None:
        """Advance the progress bar by the rows that the workers say they have read."""
        self.listener.advance(sum(row_counts))

    def find_unseen_categories(self, surveyed: SurveyResult, layout: Layout) -> dict[str, list[str]]:
        """Return examples from each feature in which an eval set's first rows have mostly unseen categories."""
        return self._run_on_first_split(surveyed, partial(_find_unseen_categories, layout))

    def find_integer_columns(self, surveyed: SurveyResult, names: list[str]) -> set[str]:
        """Return those of the named columns whose first rows are all whole numbers."""
        return self._run_on_first_split(surveyed, partial(_find_integer_columns, names))

    def _run_on_first_split(self, surveyed: SurveyResult, function: _SplitInspection[T]) -> T:
        """Apply the function to the first split that has rows, on the worker that surveyed that split."""
        first_split = min(surveyed.survey.kept_rows)
        reader = self.workers[surveyed.readers[first_split]]
        job = (function, reader, surveyed.shard.select_splits([first_split]))
        return self.pool.run(_inspect_first_split, {reader.address: job})[reader.address]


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
