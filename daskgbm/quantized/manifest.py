"""The manifest of a quantized dataset, which says how the dataset was made and where its rows are.

The keys are part of the format, which docs/reference/quantized-format.md describes. A change that an earlier release
would misread needs a higher `FORMAT`.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from daskgbm.encoding.data_summary import DataSummary
from daskgbm.errors import InputError
from daskgbm.quantized.codebook import Codebook, CodeColumn
from daskgbm.quantized.source import REPAIR_ADVICE, SpillUnit, StoredBatch
from daskgbm.storage.json_hash import hash_json

FORMAT = 1


class SourceIdentity(NamedTuple):
    """What a dataset was made from, by which a repeated call recognizes its own work."""

    #: A hash of the options, and of the files' names, sizes and digests.
    content_hash: str
    #: A hash of the modification times of large local files, whose digests cover only some of their bytes.
    times_hash: str


@dataclass(frozen=True, kw_only=True)
class StoredDataset:
    """The training set or one eval set of a quantized dataset."""

    #: The result of `collect_dataset_arguments` for the original data.
    arguments: Mapping[str, Any]
    codebook: Codebook
    #: The name and the Arrow type of each label, weight, margin and query id.
    row_data: Sequence[tuple[str, str]]
    #: The batches of each split, by the split's index. While the dataset is being written, some splits have none yet.
    batches: Sequence[Sequence[StoredBatch]]
    spill_units: Sequence[SpillUnit]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], summary: DataSummary) -> "StoredDataset":
        columns = tuple(map(CodeColumn.from_json, stored["code_columns"]))
        return cls(
            arguments=stored["arguments"],
            codebook=Codebook(summary.layout, summary.bins, columns),
            row_data=[(name, type_name) for name, type_name in stored["row_data"]],
            batches=[[StoredBatch(*batch) for batch in batches] for batches in stored["batches"]],
            spill_units=[SpillUnit(*unit) for unit in stored["spill_units"]],
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "arguments": self.arguments,
            "code_columns": [column.to_json() for column in self.codebook.columns],
            "row_data": self.row_data,
            "batches": self.batches,
            "spill_units": self.spill_units,
        }

    @property
    def schema(self) -> pa.Schema:
        row_fields = [pa.field(name, pa.type_for_alias(type_name)) for name, type_name in self.row_data]
        return pa.schema([*self.codebook.fields, *row_fields])


@dataclass(frozen=True, kw_only=True)
class QuantizedManifest:
    """All of a quantized dataset but its rows."""

    source: SourceIdentity
    #: How the training set's text was read: ``na_values``, ``keep_default_na``, ``date_format`` and ``missing``.
    #: A model stores these, to read raw rows in the same way.
    text: Mapping[str, Any]
    summary: DataSummary
    #: The training set, followed by each distinct eval set.
    datasets: Sequence[StoredDataset]
    #: The index of each eval set among the datasets, by name.
    evals: Mapping[str, int]
    #: The size of each file of rows, by name.
    file_sizes: Mapping[str, int]

    @classmethod
    def parse(cls, content: bytes, url: str) -> "QuantizedManifest":
        """Read the bytes of the file at ``url``. Raise `InputError` if they are damaged, or have a later format."""
        try:
            document = json.loads(content)
            if document["format"] > FORMAT:
                raise InputError(f"{url} was written by a newer daskgbm. Upgrade to read it.")
            stored = document["content"]
            is_intact = document["sha256"] == hash_json(stored)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError):
            is_intact = False
        if not is_intact:
            raise InputError(f"{url} is damaged, or is not the manifest of a quantized dataset. {REPAIR_ADVICE}")

        summary = DataSummary.from_json(stored["survey"])
        return cls(
            source=SourceIdentity(stored["source_hash"], stored["source_times_hash"]),
            text=stored["text"],
            summary=summary,
            datasets=[StoredDataset.from_json(dataset, summary) for dataset in stored["datasets"]],
            evals=dict(stored["evals"]),
            file_sizes=stored["file_sizes"],
        )

    def serialize(self) -> bytes:
        stored = {
            "source_hash": self.source.content_hash,
            "source_times_hash": self.source.times_hash,
            "text": self.text,
            "survey": self.summary.to_json(),
            "datasets": [dataset.to_json() for dataset in self.datasets],
            "evals": list(self.evals.items()),
            "file_sizes": self.file_sizes,
        }
        return json.dumps({"format": FORMAT, "sha256": hash_json(stored), "content": stored}).encode()

    @property
    def content_hash(self) -> str:
        """A hash that stays the same if the same files are quantized again, so that a run on them can still resume."""
        features = [[feature.name, feature.levels] for feature in self.summary.layout.features]
        return hash_json(
            [self.source.content_hash, features, [edges.tolist() for edges in self.summary.bins.bin_edges]]
        )

    def with_rows(
        self, index: int, batches_by_split: Mapping[int, Sequence[StoredBatch]], file_sizes: Mapping[str, int]
    ) -> "QuantizedManifest":
        """Return the manifest with more splits of the dataset of this index, and with their files."""
        datasets = list(self.datasets)
        batches = [batches_by_split.get(split, stored) for split, stored in enumerate(datasets[index].batches)]
        datasets[index] = replace(datasets[index], batches=batches)
        return replace(self, datasets=datasets, file_sizes={**self.file_sizes, **file_sizes})

    def find_bad_files(self, sizes: Mapping[str, int]) -> list[str]:
        """Return the files of rows that are absent from a folder with these ``sizes``, or have another size."""
        return [name for name, size in self.file_sizes.items() if sizes.get(name) != size]
