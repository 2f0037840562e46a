"""A `DataManifest` as JSON, so that a resumed run has the very same splits, codes and bins."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskgbm.data.core.kinds import Kind
from daskgbm.data.core.splits import Split
from daskgbm.data.roles import Roles
from daskgbm.data.source import Source
from daskgbm.encoding.bins import Bins
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.packing import Packing
from daskgbm.streaming.loader import DatasetShard
from daskgbm.training.preprocessing.manifest import DataManifest, SurveyedDataset


def manifest_to_json(manifest: DataManifest) -> dict[str, Any]:
    return {
        "layout": manifest.layout.to_json(),
        "packing": manifest.packing.to_json(),
        "warnings": manifest.warnings,
        "max_bin": manifest.bins.max_bin,
        "knots": [bin_edges.tolist() for bin_edges in manifest.bins.bin_edges],
        "tables": [_dump_table(table) for table in manifest.datasets],
    }


def manifest_from_json(stored: Mapping[str, Any], sources: Sequence[Source]) -> DataManifest:
    """``sources`` are the same files, opened where they are now."""
    training_paths, features = sources[0].spec.paths, dict(stored["tables"][0]["features"])
    sources = [
        _restore_text_columns(source, features) if source.spec.paths == training_paths else source for source in sources
    ]
    tables = tuple(_load_table(key, *pair) for key, pair in enumerate(zip(stored["tables"], sources, strict=True)))
    bins = Bins(tuple(np.array(bin_edges, np.float32) for bin_edges in stored["knots"]), stored["max_bin"])
    packing = Packing.from_json(stored.get("packing"), Layout.from_json(stored["layout"]))
    return DataManifest(tables, packing, bins, tuple(stored.get("warnings", ())))


def _restore_text_columns(source: Source, features: Mapping[str, str]) -> Source:
    """Let a condition read the stored categories as text, even if this version would take the cells for numbers."""
    if source.row_filter is None:
        return source
    text = {name: Kind.CATEGORY for name in source.row_filter.kinds if features.get(name) == Kind.CATEGORY}
    return replace(source, row_filter=replace(source.row_filter, kinds={**source.row_filter.kinds, **text}))


def _dump_table(table: SurveyedDataset) -> dict[str, Any]:
    source, roles = table.shard.source, table.shard.roles
    return {
        "files": [file.file.relative for file in source.tables.values()],
        "splits": [
            [
                split.file,
                split.start,
                split.stop,
                table.split_rows.get(split.index, 0),
                table.preferred_workers.get(split.index),
            ]
            for split in source.splits
        ],
        "unlabelled_rows": table.unlabelled_rows,
        "nulls": table.nulls,
        "trues": table.trues,
        "features": list(roles.features.items()),
        "label": [roles.label, roles.label_kind],
        "more_labels": roles.labels[1:],
        "weight": roles.weight,
        "margins": roles.margins,
        "qid": roles.qid,
        "leads": list(table.leading_rows.items()),
        "sparse": roles.sparse,
        "longest_row": table.longest_row,
        "class_weights": roles.class_weights,
        "unused": roles.unused,
        "known_categories": source.spec.text.known_categories,
    }


def _load_table(key: int, stored: Mapping[str, Any], source: Source) -> SurveyedDataset:
    opened = {table.file.relative: table for table in source.tables.values()}
    splits = tuple(Split(index, *fields[:4]) for index, fields in enumerate(stored["splits"]))
    source = replace(source, tables=dict(enumerate(opened[path] for path in stored["files"])), splits=splits)
    # The stored row counts and bins hold only if the cells are read as the survey read them.
    known_categories = tuple((name, tuple(values)) for name, values in stored.get("known_categories", ()))
    source = source.with_text_options(replace(source.spec.text, known_categories=known_categories))
    roles = Roles(
        features={name: Kind(kind) for name, kind in stored["features"]},
        labels=(stored["label"][0], *stored.get("more_labels", ())),
        label_kind=Kind(stored["label"][1]),
        weight=stored["weight"],
        unused=tuple((name, reason) for name, reason in stored["unused"]),
        margins=tuple(stored.get("margins", ())),
        qid=stored.get("qid"),
        sparse=stored.get("sparse", False),
        class_weights=tuple(stored.get("class_weights", ())),
    )
    rows = {split.index: split.rows for split in splits if split.rows}
    preferred_workers = {index: fields[4] for index, fields in enumerate(stored["splits"]) if fields[4] is not None}
    nulls = tuple(stored["nulls"])
    trues = tuple(stored.get("trues", [0] * len(nulls)))
    leads, longest_row = dict(stored.get("leads", ())), stored.get("longest_row")
    return SurveyedDataset(
        DatasetShard(key, source, roles),
        rows,
        stored["unlabelled_rows"],
        nulls,
        trues,
        preferred_workers,
        leads,
        longest_row,
    )
