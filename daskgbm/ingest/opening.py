"""Listing, inspecting and fingerprinting the files of a dataset."""

from collections.abc import Sequence

from daskgbm.cluster.pool import Crew
from daskgbm.cluster.worker_context import Desk
from daskgbm.data.core.files import File
from daskgbm.data.core.spec import Spec
from daskgbm.data.core.splits import TableFile
from daskgbm.data.source import Source, files_of, inspect_files
from daskgbm.ingest.file_fingerprints import Stamp, stamp


def find_files(crew: Crew, spec: Spec) -> list[File]:
    (files,) = crew.run(_list, {crew.members[0].address: spec}).values()
    return files


def open_source(crew: Crew, spec: Spec, files: Sequence[File]) -> Source:
    parts = {address: (spec, part) for address, part in _dealt(crew, files).items()}
    return Source.of(spec, [table for tables in crew.run(_inspect, parts).values() for table in tables])


def stamp_files(crew: Crew, files: Sequence[File]) -> list[Stamp]:
    return [found for stamps in crew.run(_stamp, _dealt(crew, files)).values() for found in stamps]


def _dealt(crew: Crew, files: Sequence[File]) -> dict[str, Sequence[File]]:
    step = -(-len(files) // len(crew.members))
    return {member.address: files[i * step : (i + 1) * step] for i, member in enumerate(crew.members)}


def _stamp(desk: Desk, files: Sequence[File]) -> list[Stamp]:
    return [stamp(file) for file in files]


def _list(desk: Desk, spec: Spec) -> list[File]:
    return files_of(spec)


def _inspect(desk: Desk, part: tuple[Spec, Sequence[File]]) -> list[TableFile]:
    return inspect_files(*part)
