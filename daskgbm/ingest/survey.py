"""Opening and surveying a dataset on the workers."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.cluster.pool import Crew
from daskgbm.cluster.worker_context import Desk
from daskgbm.data.batches import batches
from daskgbm.data.core.kinds import row_bytes
from daskgbm.data.source import Source
from daskgbm.devices.cpu import Device
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.unseen_categories import unknown_levels, warn_of
from daskgbm.events import Listener
from daskgbm.planning.inputs import Resources
from daskgbm.planning.memory import brisk_rows
from daskgbm.planning.shards import evened, share_out
from daskgbm.streaming.loader import Share
from daskgbm.streaming.prefetch import read_ahead
from daskgbm.streaming.worker_spill import spill_of, writing_scratch
from daskgbm.survey.survey import Survey

A = TypeVar("A")
R = TypeVar("R")


@dataclass(frozen=True)
class _Job:
    share: Share
    blank: Survey
    worker: Resources
    spills: bool


class Surveyed(NamedTuple):
    share: Share
    survey: Survey
    #: The place among the workers of the one that read each split.
    readers: dict[int, int]


@dataclass(frozen=True)
class Surveyors:
    crew: Crew
    workers: Sequence[Resources]
    #: Whether they keep the rows that are costly to read, for training.
    spills: bool
    listener: Listener

    def survey(self, share: Share, blank: Survey) -> Surveyed:
        source, workers = share.source, self.workers
        addresses, units = [worker.address for worker in workers], {unit[0].index: unit for unit in source.units()}
        rows = {first: sum(split.rows for split in unit) for first, unit in units.items()}
        homes = evened(rows, addresses, holders) if (holders := source.holders) else None
        shards = {
            address: [split.index for first in own for split in units[first]]
            for address, own in share_out(rows, addresses, homes).items()
        }
        jobs = {
            worker.address: _Job(share.narrowed(shards[worker.address]), blank, worker, self.spills)
            for worker in workers
            if shards[worker.address]
        }
        self.listener.begin("Surveying", source.rows)
        merged, *others = self.crew.run(_survey, jobs, lambda rows: self.listener.advance(sum(rows))).values()
        while others:
            merged.merge(others.pop())
        merged.expand(source.spec)
        return Surveyed(
            share, merged, {split: place for place, splits in enumerate(shards.values()) for split in splits}
        )

    def compare_levels(self, surveyed: Surveyed, layout: Layout) -> None:
        warn_of(self._peek(surveyed, _unknown_levels, layout), surveyed.share.source.spec.where, layout)

    def integers_among(self, surveyed: Surveyed, names: list[str]) -> set[str]:
        return self._peek(surveyed, _integers, names)

    def _peek(self, surveyed: Surveyed, job: Callable[[Desk, tuple[Resources, Share, A]], R], question: A) -> R:
        """At the first split that has rows, on the worker that has read it."""
        first = min(surveyed.survey.kept)
        reader = self.workers[surveyed.readers[first]]
        return self.crew.run(job, {reader.address: (reader, surveyed.share.narrowed([first]), question)})[
            reader.address
        ]


def _unknown_levels(desk: Desk, question: tuple[Resources, Share, Layout]) -> dict[str, list[str]]:
    worker, share, layout = question
    with writing_scratch(desk):
        return unknown_levels(share.read(spill_of(desk, worker)), layout)


def _integers(desk: Desk, question: tuple[Resources, Share, list[str]]) -> set[str]:
    _, share, names = question
    return stored_as_integers(share.source, names)


def _survey(desk: Desk, job: _Job) -> Survey:
    pieces = job.share.read(spill_of(desk, job.worker) if job.spills else None)
    rows = brisk_rows(row_bytes(job.share.roles.reading.values()) + 32, job.worker.ram // 2)
    ready = read_ahead(batches(pieces, rows), lambda batch: batch.table.nbytes, 1)
    with writing_scratch(desk), closing(ready):
        job.blank.fill(ready, job.worker.threads, desk.post)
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
