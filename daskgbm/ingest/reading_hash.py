"""Recognizing that datasets are read in the same way as before, so that a stored result of reading them is valid."""

from collections.abc import Mapping, Sequence

from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.core.spec_arguments import collect_dataset_arguments
from daskgbm.data.source import Source
from daskgbm.storage.json_hash import hash_json


def hash_reading(
    specs: Sequence[DatasetSpec], sources: Sequence[Source], evals: Mapping[str, int], max_bin: int
) -> str:
    """Return a hash of all that decides the datasets' rows and bins, except the content of their files."""
    datasets = []
    for key, (spec, source) in enumerate(zip(specs, sources, strict=True)):
        # The checksum of a frame's partition covers only its values, so the names and the kinds are added here.
        distinct_tables = {(id(table.columns), table.declared_categories): table for table in source.tables.values()}
        schemas = {
            (tuple(table.columns.items()), tuple(sorted(table.declared_categories)))
            for table in distinct_tables.values()
        }
        datasets.append(
            [
                collect_dataset_arguments(spec, is_training_set=key == 0),
                [spec.bounded, spec.named, spec.width, spec.format, spec.text.user_na_values],
                sorted(schemas),
                sorted(source.index_columns),
                [(split.file, split.start, split.stop) for split in source.splits],
            ]
        )
    return hash_json([max_bin, list(evals.items()), datasets])
