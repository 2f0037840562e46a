"""Opening and surveying a dataset on the workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from daskgbm.cluster.pool import Crew
from daskgbm.cluster.worker_context import Desk
from daskgbm.data.batches import batches
from daskgbm.data.core.files import File
from daskgbm.data.core.kinds import row_bytes
from daskgbm.data.core.spec import Spec
from daskgbm.data.core.splits import TableFile
from daskgbm.data.source import Source, files_of, inspect_files
from daskgbm.devices.cpu import Device
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.unseen_categories import unknown_levels, warn_of
from daskgbm.errors import is_full_disk, scratch_is_full
from daskgbm.events import Listener
from daskgbm.planning.inputs import Resources
from daskgbm.planning.memory import brisk_rows, spill_budget
from daskgbm.planning.shards import evened, share_out
from daskgbm.streaming.loader import Share
from daskgbm.streaming.prefetch import read_ahead
from daskgbm.streaming.spill import Spill
from daskgbm.survey.survey import Survey
from daskgbm.training.driver.fingerprint import Stamp, stamp
from daskgbm.training.preprocessing.feature_warnings import stored_as_integers

SPILL = "spill"
A = TypeVar("A")
R = TypeVar("R")


@dataclass(frozen=True)
class _Job:
    share: Share
    blank: Survey
    worker: Resources
    spills: bool


def find_files(crew: Crew, spec: Spec) -> list[File]:
    (files,) = crew.run(_list, {crew.members[0].address: spec}).values()
    return files


def open_source(crew: Crew, spec: Spec, files: Sequence[File]) -> Source:
    parts = {address: (spec, part) for address, part in _dealt(crew, files).items()}
    return Source.of(spec, [table for tables in crew.run(_inspect, parts).values() for table in tables])


def stamp_files(crew: Crew, files: Sequence[File]) -> list[Stamp]:
    return [found for stamps in crew.run(_stamp, _dealt(crew, files)).values() for found in stamps]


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


def spill_of(desk: Desk, worker: Resources) -> Spill:
    return desk.hold(SPILL, lambda: Spill(desk.folder, spill_budget(worker.ram), worker.address))


@contextmanager
def writing_scratch(desk: Desk) -> Iterator[None]:
    """Explains a write to the scratch disk that fails for want of room."""
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise scratch_is_full(desk.worker.name, desk.place) from None


def _dealt(crew: Crew, files: Sequence[File]) -> dict[str, Sequence[File]]:
    step = -(-len(files) // len(crew.members))
    return {member.address: files[i * step : (i + 1) * step] for i, member in enumerate(crew.members)}


def _unknown_levels(desk: Desk, question: tuple[Resources, Share, Layout]) -> dict[str, list[str]]:
    worker, share, layout = question
    with writing_scratch(desk):
        return unknown_levels(share.read(spill_of(desk, worker)), layout)


def _integers(desk: Desk, question: tuple[Resources, Share, list[str]]) -> set[str]:
    _, share, names = question
    return stored_as_integers(share.source, names)


def _stamp(desk: Desk, files: Sequence[File]) -> list[Stamp]:
    return [stamp(file) for file in files]


def _list(desk: Desk, spec: Spec) -> list[File]:
    return files_of(spec)


def _inspect(desk: Desk, part: tuple[Spec, Sequence[File]]) -> list[TableFile]:
    return inspect_files(*part)


def _survey(desk: Desk, job: _Job) -> Survey:
    pieces = job.share.read(spill_of(desk, job.worker) if job.spills else None)
    rows = brisk_rows(row_bytes(job.share.roles.reading.values()) + 32, job.worker.ram // 2)
    ready = read_ahead(batches(pieces, rows), lambda batch: batch.table.nbytes, 1)
    with writing_scratch(desk), closing(ready):
        job.blank.fill(ready, job.worker.threads, desk.post)
    Device().trim()
    return job.blank
