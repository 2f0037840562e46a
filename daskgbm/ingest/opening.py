"""Listing, inspecting and fingerprinting the files of a dataset."""

from collections.abc import Sequence

from daskgbm.cluster.pool import WorkerPool
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.core.files import File
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.core.splits import TableFile
from daskgbm.data.source import Source, find_spec_files, inspect_files
from daskgbm.ingest.file_fingerprints import FileFingerprint, fingerprint_file


def find_files(pool: WorkerPool, spec: DatasetSpec) -> list[File]:
    (files,) = pool.run(_list, {pool.workers[0].address: spec}).values()
    return files


def open_source(pool: WorkerPool, spec: DatasetSpec, files: Sequence[File]) -> Source:
    parts = {address: (spec, part) for address, part in _dealt(pool, files).items()}
    return Source.from_tables(spec, [table for tables in pool.run(_inspect, parts).values() for table in tables])


def fingerprint_files(pool: WorkerPool, files: Sequence[File]) -> list[FileFingerprint]:
    return [found for fingerprints in pool.run(_stamp, _dealt(pool, files)).values() for found in fingerprints]


def _dealt(pool: WorkerPool, files: Sequence[File]) -> dict[str, Sequence[File]]:
    step = -(-len(files) // len(pool.workers))
    return {member.address: files[i * step : (i + 1) * step] for i, member in enumerate(pool.workers)}


def _stamp(context: WorkerContext, files: Sequence[File]) -> list[FileFingerprint]:
    return [fingerprint_file(file) for file in files]


def _list(context: WorkerContext, spec: DatasetSpec) -> list[File]:
    return find_spec_files(spec)


def _inspect(context: WorkerContext, part: tuple[DatasetSpec, Sequence[File]]) -> list[TableFile]:
    return inspect_files(*part)
