"""Listing, inspecting and fingerprinting the files of a dataset."""

from collections.abc import Sequence

from daskgbm.cluster.pool import WorkerPool
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.core.files import File
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.core.splits import TableFile
from daskgbm.data.source import Source, find_spec_files, inspect_files
from daskgbm.ingest.file_fingerprints import FileFingerprint, fingerprint_file


def find_files(crew: WorkerPool, spec: DatasetSpec) -> list[File]:
    (files,) = crew.run(_list, {crew.members[0].address: spec}).values()
    return files


def open_source(crew: WorkerPool, spec: DatasetSpec, files: Sequence[File]) -> Source:
    parts = {address: (spec, part) for address, part in _dealt(crew, files).items()}
    return Source.of(spec, [table for tables in crew.run(_inspect, parts).values() for table in tables])


def fingerprint_files(crew: WorkerPool, files: Sequence[File]) -> list[FileFingerprint]:
    return [found for stamps in crew.run(_stamp, _dealt(crew, files)).values() for found in stamps]


def _dealt(crew: WorkerPool, files: Sequence[File]) -> dict[str, Sequence[File]]:
    step = -(-len(files) // len(crew.members))
    return {member.address: files[i * step : (i + 1) * step] for i, member in enumerate(crew.members)}


def _stamp(desk: WorkerContext, files: Sequence[File]) -> list[FileFingerprint]:
    return [fingerprint_file(file) for file in files]


def _list(desk: WorkerContext, spec: DatasetSpec) -> list[File]:
    return find_spec_files(spec)


def _inspect(desk: WorkerContext, part: tuple[DatasetSpec, Sequence[File]]) -> list[TableFile]:
    return inspect_files(*part)
