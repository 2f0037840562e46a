"""Keeping only the most frequent categories of each feature, for a dataset with ``max_categories``.

A survey counts a column's categories exactly up to a limit. For a column with more, two further passes are needed:
the first fills a count-min sketch, and the second counts exactly the candidates that the sketch points to.
"""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.batches import iter_batches, labeled_mask
from daskgbm.data.core.kinds import Kind, row_bytes
from daskgbm.data.core.splits import PIECE_BYTES
from daskgbm.events import notice
from daskgbm.ingest.survey import SurveyResult, SurveyRunner
from daskgbm.planning.batch_sizes import cpu_batch_rows
from daskgbm.planning.inputs import WorkerResources
from daskgbm.streaming.loader import DatasetShard
from daskgbm.streaming.worker_spill import explain_full_scratch, get_spill
from daskgbm.survey.heavy_hitters import CountMinSketch, HeavyHitters, most_frequent
from daskgbm.survey.long_text import make_free_text_error

#: A `CountMinSketch` or a `HeavyHitters` for each column.
Counters = Mapping[str, Any]

#: The working memory that counting needs for each row of a batch, besides the row itself.
_COUNTING_BYTES_PER_ROW = 128


@dataclass(frozen=True)
class _CountJob:
    """One worker's part of a counting pass."""

    worker: WorkerResources
    shard: DatasetShard
    reads_spill: bool
    counters: Counters


def keep_top_categories(runner: SurveyRunner, surveyed: SurveyResult, max_categories: int) -> frozenset[str]:
    """Change the survey in place, as if the rarer categories were missing values. Return the affected features."""
    survey = surveyed.survey
    counts_by_column = {
        name: survey.categories(name)
        for name, kind in survey.roles.features.items()
        if kind is Kind.CATEGORY
        and (len(survey.column_stats[name].counts) > max_categories or survey.column_stats[name].overflowed)
    }
    if overflowed := [name for name in counts_by_column if survey.column_stats[name].overflowed]:
        sketches = _run_counting_pass(runner, surveyed, {name: CountMinSketch() for name in overflowed})
        candidates = {
            name: HeavyHitters(sketch, max_categories, survey.column_stats[name].long_text_limit)
            for name, sketch in sketches.items()
        }
        for name, heavy_hitters in _run_counting_pass(runner, surveyed, candidates).items():
            counts_by_column[name] = heavy_hitters.counts()

    for name, counts in counts_by_column.items():
        stats = survey.column_stats[name]
        rows_with_value = survey.rows - stats.missing
        stats.replace_counts(most_frequent(counts, max_categories))
        if stats.is_free_text:
            remedy = "Use `exclude=` on it, lower `max_categories=`, or raise `memory_limit=`."
            raise make_free_text_error(name, stats.counts, stats.long_text_limit, remedy)
        stats.missing = survey.rows - stats.counts.total()
        notice(
            f"Keeping the {max_categories:,} most frequent categories of {name!r}, "
            f"{stats.counts.total() / rows_with_value:.1%} of its values. The rest are missing."
        )
    return frozenset(counts_by_column)


def _run_counting_pass(runner: SurveyRunner, surveyed: SurveyResult, empty_counters: Counters) -> Counters:
    """Return the filled counters. Each split is read by the worker that surveyed it, which may have spilled it."""
    dataset = surveyed.shard
    reads_spill = runner.spills and dataset.source.needs_spill
    if not reads_spill:  # A spill holds all columns, but the files can be read for just the counted ones.
        dataset = replace(dataset, roles=replace(dataset.roles, features=dict.fromkeys(empty_counters, Kind.CATEGORY)))

    jobs = {}
    splits_with_rows = sorted(surveyed.survey.kept_rows)
    for worker_index, worker in enumerate(runner.workers):
        if splits := [split for split in splits_with_rows if surveyed.readers[split] == worker_index]:
            jobs[worker.address] = _CountJob(worker, dataset.select_splits(splits), reads_spill, empty_counters)

    runner.listener.begin("Counting", surveyed.survey.rows)
    merged, *others = runner.pool.run(_count_categories, jobs, runner.report_rows).values()
    for other in others:
        for name, counter in merged.items():
            counter.merge(other[name])
    return merged


def _count_categories(context: WorkerContext, job: _CountJob) -> Counters:
    """Run on a worker: add the labeled rows of the job's splits to its counters."""
    roles = job.shard.roles
    bytes_per_row = row_bytes(roles.column_kinds.values())
    batch_rows = cpu_batch_rows(bytes_per_row + _COUNTING_BYTES_PER_ROW, job.worker.ram // 2)
    with explain_full_scratch(context):
        spill = get_spill(context, job.worker) if job.reads_spill else None
        with closing(job.shard.read(spill)) as pieces:
            for batch in iter_batches(pieces, batch_rows, max_bytes=batch_rows * bytes_per_row + PIECE_BYTES):
                has_label = labeled_mask(batch.table, roles)
                table = batch.table if has_label is None else batch.table.filter(has_label)
                for name, counter in job.counters.items():
                    counter.add(table[name])
                context.send(len(table))
    return job.counters
