"""One worker's part of a survey, which several threads read side by side. This runs on the workers.

The worker reports what it has found every few seconds, so a lost worker costs only the splits under way.
"""

import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass, replace

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.batches import iter_batches
from daskgbm.data.core.kinds import row_bytes
from daskgbm.data.core.splits import PIECE_BYTES, Piece, Split
from daskgbm.data.source import Source
from daskgbm.devices.cpu import Device
from daskgbm.planning.batch_sizes import cpu_batch_rows
from daskgbm.planning.inputs import WorkerResources
from daskgbm.streaming.loader import DatasetShard
from daskgbm.streaming.prefetch import prefetch_one
from daskgbm.streaming.worker_spill import explain_full_scratch, get_spill
from daskgbm.survey.sample import SAMPLE_BYTES
from daskgbm.survey.survey import Survey

#: A worker reports after this long, once its readers have finished the tasks that they are working on.
REPORT_SECONDS = 10.0
#: The working memory that surveying needs for each row of a batch, besides the row itself.
_SURVEY_BYTES_PER_ROW = 32
#: A reader holds the pieces of a batch, the joined batch, and the pieces of the next batch.
_BATCHES_PER_READER = 3
#: Each reader gets about this many tasks, so that all readers finish at about the same time.
_TASKS_PER_READER = 8
#: A task is larger only if its splits must be read in one pass. Every task opens its files anew.
_MAX_BATCHES_PER_TASK = 32


@dataclass(frozen=True)
class SurveyJob:
    """The splits that one worker is to survey."""

    shard: DatasetShard
    empty_survey: Survey
    worker: WorkerResources
    spills: bool


@dataclass(frozen=True)
class PartialSurvey:
    """A worker's report to the driver: the survey of some whole splits."""

    survey: Survey
    splits: Sequence[int]


def survey_shard(context: WorkerContext, job: SurveyJob) -> None:
    """Send the driver a `PartialSurvey` for all splits of the job, and the number of rows of each batch."""
    with explain_full_scratch(context):
        _ShardSurveyor(context, job).run()
    Device().trim()


class _ShardSurveyor:
    """Shares a shard's tasks, which are runs of splits, among reader threads. It lives for one `SurveyJob`."""

    def __init__(self, context: WorkerContext, job: SurveyJob) -> None:
        self._context = context
        self._job = job
        self._spill = get_spill(context, job.worker) if job.spills else None

        source = job.shard.source
        column_kinds = job.shard.roles.column_kinds
        bytes_per_row = row_bytes(column_kinds.values()) + _SURVEY_BYTES_PER_ROW
        self._batch_rows = cpu_batch_rows(bytes_per_row, job.worker.ram // 2)
        #: Text makes rows longer than their kinds say, and then this limit ends a batch.
        self._batch_bytes = self._batch_rows * bytes_per_row + PIECE_BYTES

        decoder_bytes = len(column_kinds) * max(table.decoder_bytes for table in source.tables.values())
        reader_bytes = _BATCHES_PER_READER * self._batch_bytes + decoder_bytes + 2 * SAMPLE_BYTES
        affordable_readers = max(1, min(job.worker.threads, int(job.worker.ram // 4 // reader_bytes)))

        even_rows = source.rows // (affordable_readers * _TASKS_PER_READER)
        task_rows = min(max(even_rows, self._batch_rows), _MAX_BATCHES_PER_TASK * self._batch_rows)
        self._tasks = deque(_group_into_tasks(source, task_rows))
        self._readers = min(affordable_readers, len(self._tasks))

    def run(self) -> None:
        with ThreadPoolExecutor(self._readers, "daskgbm-survey") as pool:
            while self._tasks:
                deadline = time.monotonic() + REPORT_SECONDS
                first, *others = pool.map(self._survey_until, [deadline] * self._readers)
                splits = list(first.splits)
                for other in others:
                    first.survey.merge(other.survey)
                    splits += other.splits
                self._context.send(PartialSurvey(first.survey, splits))

    def _survey_until(self, deadline: float) -> PartialSurvey:
        """Survey tasks in this thread until none is left, or until one ends after the deadline."""
        survey = deepcopy(self._job.empty_survey)
        surveyed_splits: list[int] = []

        # If there are too few tasks or too little memory for a reader on each core, a reader uses several cores.
        threads = self._job.worker.threads // self._readers

        def read_tasks() -> Generator[Piece, None, None]:
            while splits := self._take_task():
                source = self._job.shard.source.share(splits)
                if threads == 1:
                    source = source.without_decoder_threads()
                yield from replace(self._job.shard, source=source).read(self._spill)
                surveyed_splits.extend(split.index for split in splits)
                if time.monotonic() >= deadline:
                    return

        uses_other_threads = threads > 1 or self._job.shard.source.has_text
        try:
            with closing(read_tasks()) as pieces:
                batches = iter_batches(
                    pieces, self._batch_rows, max_bytes=self._batch_bytes, release_memory=uses_other_threads
                )
                with closing(prefetch_one(batches) if threads > 1 else batches) as batches:
                    survey.fill(batches, threads, self._context.send)
        except BaseException:
            self._tasks.clear()  # The other readers then stop too.
            raise
        return PartialSurvey(survey, surveyed_splits)

    def _take_task(self) -> list[Split]:
        """Return the next task's splits, or none if all tasks have been taken."""
        with suppress(IndexError):
            return self._tasks.popleft()
        return []


def _group_into_tasks(source: Source, task_rows: int) -> list[list[Split]]:
    """Return runs of splits of about ``task_rows`` rows. Splits that are decoded together stay in one run."""
    tasks: list[list[Split]] = []
    rows = task_rows
    previous_group = None
    for split in source.splits:
        group = (split.file, source.tables[split.file].fetch_group(split))
        if rows >= task_rows and group != previous_group:
            tasks.append([])
            rows = 0
        tasks[-1].append(split)
        rows += split.rows
        previous_group = group
    return tasks
