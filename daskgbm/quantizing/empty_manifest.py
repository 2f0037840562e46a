"""Laying a quantized dataset out once its data has been surveyed. This runs on the driver."""

from collections.abc import Sequence

import numpy as np

from daskgbm.data.core.kinds import Kind
from daskgbm.data.core.spec_arguments import collect_dataset_arguments
from daskgbm.data.source import Source
from daskgbm.encoding.data_summary import DataSummary
from daskgbm.ingest.reading_hash import hash_reading
from daskgbm.quantized.codebook import Codebook
from daskgbm.quantized.manifest import QuantizedManifest, SourceIdentity, StoredDataset
from daskgbm.quantized.source import SpillUnit
from daskgbm.storage.json_hash import hash_json
from daskgbm.survey.summary import DatasetSummary
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.run_state import Fingerprints


def identify_source(request: TrainRequest, sources: Sequence[Source], fingerprints: Fingerprints) -> SourceIdentity:
    """Return the identity of the files and the options. The paths of the files' folders are no part of it."""
    reading = hash_reading(request.datasets, sources, request.evals, request.params.max_bin)
    contents = [[(file.path, file.size, file.digest) for file in files] for files in fingerprints]
    times = [file.modified_ns for files in fingerprints for file in files]
    return SourceIdentity(hash_json([reading, contents]), hash_json(times))


def build_empty_manifest(
    request: TrainRequest, sources: Sequence[Source], summary: DataSummary, identity: SourceIdentity
) -> QuantizedManifest:
    """Return the manifest of a dataset of which no row has been written yet."""
    datasets = []
    for key, (spec, source) in enumerate(zip(request.datasets, sources, strict=True)):
        units = source.units() if source.needs_spill else []
        datasets.append(
            StoredDataset(
                arguments=collect_dataset_arguments(spec, is_training_set=key == 0),
                codebook=Codebook.choose(summary, key),
                row_data=_choose_row_data_types(summary.datasets[key]),
                batches=[[] for _ in source.splits],
                spill_units=[
                    SpillUnit([split.index for split in unit], sum(split.rows for split in unit)) for unit in units
                ],
            )
        )

    text = request.datasets[0].text
    return QuantizedManifest(
        source=identity,
        text={
            "na_values": text.user_na_values,
            "keep_default_na": text.keep_default_na,
            "date_format": text.date_format,
            "missing": text.missing,
        },
        summary=summary,
        datasets=datasets,
        evals=request.evals,
        file_sizes={},
    )


def _choose_row_data_types(dataset: DatasetSummary) -> list[tuple[str, str]]:
    """Return the name and the Arrow type of each column that is not a feature. XGBoost takes numbers as float32."""
    roles = dataset.roles
    types = dict.fromkeys(filter(None, (*roles.labels, roles.weight, *roles.margins)), "float32")
    if roles.qid is not None:
        types[roles.qid] = "string"

    # A label stays as it was read, because only the objective decides whether its values are classes.
    stats = dataset.column_stats[roles.label]
    if roles.label_kind is Kind.CATEGORY:
        types[roles.label] = "string"
    elif roles.label_kind is Kind.BOOLEAN:
        types[roles.label] = "bool"
    elif not stats.overflowed and any(float(np.float32(value)) != value for value in stats.counts):
        types[roles.label] = "float64"
    return list(types.items())
