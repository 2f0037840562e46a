"""Keeping only the most frequent levels of each categorical feature."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from daskgbm.cluster.worker_context import Desk
from daskgbm.data.batches import batches, labelled
from daskgbm.data.core.kinds import Kind, row_bytes
from daskgbm.events import notice
from daskgbm.ingest.survey import Surveyed, Surveyors
from daskgbm.planning.inputs import Resources
from daskgbm.planning.memory import brisk_rows
from daskgbm.streaming.loader import Share
from daskgbm.streaming.worker_spill import spill_of, writing_scratch
from daskgbm.survey.heavy_hitters import Candidates, Sketch, most_frequent

Counters = Mapping[str, Any]


def cap_levels(surveyors: Surveyors, surveyed: Surveyed, most: int) -> frozenset[str]:
    """Change the survey as if the other levels were missing values. Returns the features that had any."""
    survey = surveyed.survey
    names = [name for name, kind in survey.roles.features.items() if kind is Kind.CATEGORY]
    counts = {name: survey.levels(name) for name in names if len(survey.tallies[name].counts) > most}
    if uncounted := [name for name in counts if survey.tallies[name].overflowed]:
        sketches = _pass(surveyors, surveyed, {name: Sketch() for name in uncounted})
        found = _pass(surveyors, surveyed, {name: Candidates(sketch, most) for name, sketch in sketches.items()})
        counts |= {name: own.counts() for name, own in found.items()}
    for name, own in counts.items():
        tally, present = survey.tallies[name], survey.rows - survey.tallies[name].missing
        tally.counts = Counter(most_frequent(own, most))
        tally.missing = survey.rows - tally.counts.total()
        share = tally.counts.total() / present
        notice(
            f"Keeping the {most:,} most frequent levels of {name!r}, {share:.1%} of its values. The rest are missing."
        )
    return frozenset(counts)


def _pass(surveyors: Surveyors, surveyed: Surveyed, blank: Counters) -> Counters:
    """Each split is read by the worker that surveyed it, which may have kept it."""
    share, jobs = surveyed.share, {}
    spills = surveyors.spills and share.source.costly
    if not spills:
        share = replace(share, roles=replace(share.roles, features=dict.fromkeys(blank, Kind.CATEGORY)))
    for place, worker in enumerate(surveyors.workers):
        if own := [split for split in sorted(surveyed.survey.kept) if surveyed.readers[split] == place]:
            jobs[worker.address] = (worker, share.narrowed(own), spills, blank)
    surveyors.listener.begin("Counting", surveyed.survey.rows)
    merged, *others = surveyors.crew.run(_count, jobs, lambda rows: surveyors.listener.advance(sum(rows))).values()
    for other in others:
        for name, counter in merged.items():
            counter.merge(other[name])
    return merged


def _count(desk: Desk, job: tuple[Resources, Share, bool, Counters]) -> Counters:
    worker, share, spills, counters = job
    rows = brisk_rows(row_bytes(share.roles.reading.values()) + 128, worker.ram // 2)
    with writing_scratch(desk), closing(share.read(spill_of(desk, worker) if spills else None)) as pieces:
        for batch in batches(pieces, rows):
            table = batch.table if (kept := labelled(batch.table, share.roles)) is None else batch.table.filter(kept)
            for name, counter in counters.items():
                counter.add(table[name])
            desk.post(len(table))
    return counters
