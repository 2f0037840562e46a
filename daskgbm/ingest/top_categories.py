"""Keeping only the most frequent levels of each categorical feature."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.batches import iter_batches, labelled_mask
from daskgbm.data.core.kinds import Kind, row_bytes
from daskgbm.events import notice
from daskgbm.ingest.survey import SurveyResult, SurveyRunner
from daskgbm.planning.inputs import WorkerResources
from daskgbm.planning.memory import cpu_batch_rows
from daskgbm.streaming.loader import DatasetShard
from daskgbm.streaming.worker_spill import explain_full_scratch, get_spill
from daskgbm.survey.heavy_hitters import CountMinSketch, HeavyHitters, most_frequent

Counters = Mapping[str, Any]


def keep_top_categories(survey_runner: SurveyRunner, surveyed: SurveyResult, most: int) -> frozenset[str]:
    """Change the survey as if the other levels were missing values. Returns the features that had any."""
    survey = surveyed.survey
    names = [name for name, kind in survey.roles.features.items() if kind is Kind.CATEGORY]
    counts = {name: survey.categories(name) for name in names if len(survey.column_stats[name].counts) > most}
    if uncounted := [name for name in counts if survey.column_stats[name].overflowed]:
        sketches = _pass(survey_runner, surveyed, {name: CountMinSketch() for name in uncounted})
        found = _pass(survey_runner, surveyed, {name: HeavyHitters(sketch, most) for name, sketch in sketches.items()})
        counts |= {name: own.counts() for name, own in found.items()}
    for name, own in counts.items():
        tally, present = survey.column_stats[name], survey.rows - survey.column_stats[name].missing
        tally.counts = Counter(most_frequent(own, most))
        tally.missing = survey.rows - tally.counts.total()
        share = tally.counts.total() / present
        notice(
            f"Keeping the {most:,} most frequent levels of {name!r}, {share:.1%} of its values. The rest are missing."
        )
    return frozenset(counts)


def _pass(survey_runner: SurveyRunner, surveyed: SurveyResult, blank: Counters) -> Counters:
    """Each split is read by the worker that surveyed it, which may have kept it."""
    share, jobs = surveyed.shard, {}
    spills = survey_runner.spills and share.source.needs_spill
    if not spills:
        share = replace(share, roles=replace(share.roles, features=dict.fromkeys(blank, Kind.CATEGORY)))
    for place, worker in enumerate(survey_runner.workers):
        if own := [split for split in sorted(surveyed.survey.kept_rows) if surveyed.readers[split] == place]:
            jobs[worker.address] = (worker, share.select_splits(own), spills, blank)
    survey_runner.listener.begin("Counting", surveyed.survey.rows)
    merged, *others = survey_runner.pool.run(
        _count, jobs, lambda rows: survey_runner.listener.advance(sum(rows))
    ).values()
    for other in others:
        for name, counter in merged.items():
            counter.merge(other[name])
    return merged


def _count(context: WorkerContext, job: tuple[WorkerResources, DatasetShard, bool, Counters]) -> Counters:
    worker, share, spills, counters = job
    rows = cpu_batch_rows(row_bytes(share.roles.column_kinds.values()) + 128, worker.ram // 2)
    with explain_full_scratch(context), closing(share.read(get_spill(context, worker) if spills else None)) as pieces:
        for batch in iter_batches(pieces, rows):
            table = (
                batch.table if (kept := labelled_mask(batch.table, share.roles)) is None else batch.table.filter(kept)
            )
            for name, counter in counters.items():
                counter.add(table[name])
            context.send(len(table))
    return counters
