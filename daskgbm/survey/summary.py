"""The part of a dataset's survey that is still needed once the features and the bins are fixed.

A summary holds no sample, and can be stored as JSON. The keys are part of the format of quantized datasets.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from daskgbm.data.core.kinds import Kind
from daskgbm.data.roles import Roles
from daskgbm.data.source import Source
from daskgbm.survey.column_stats import ColumnStats
from daskgbm.survey.one_hot import OneHotDetector
from daskgbm.survey.survey import MAX_CLASSES, Survey


@dataclass(frozen=True, kw_only=True)
class DatasetSummary:
    """What is known about one dataset, whatever the training parameters are."""

    roles: Roles
    #: The number of labeled rows in each split that has any, by the split's index.
    split_rows: Mapping[int, int]
    unlabelled_rows: int
    #: The missing values and the range of each feature and label. Only a label has the counts of its values.
    column_stats: Mapping[str, ColumnStats]
    #: For each feature that holds only 0 and 1, the number of rows that set it.
    true_counts: Mapping[str, int]
    #: The training set's one-hot groups of which no row of this dataset sets two columns.
    one_hot_groups: Sequence[Sequence[str]]
    #: For each split that begins inside a query, the rows that go with the split in which that query begins.
    leading_rows: Mapping[int, int]
    #: For sparse rows, the largest number of entries in a row.
    longest_row: int | None
    #: The CSV cells that were read as categories although they look like missing values, by column.
    known_categories: tuple[tuple[str, tuple[str, ...]], ...]
    #: For an eval set, examples from each feature in which most of the first values are not training's categories.
    unseen_categories: Mapping[str, list[str]]

    @classmethod
    def from_survey(
        cls,
        survey: Survey,
        source: Source,
        training_groups: Sequence[Sequence[str]],
        unseen_categories: Mapping[str, list[str]],
    ) -> "DatasetSummary":
        """Summarize the merged survey of ``source``. Raise `InputError` if the rows of a query lie apart."""

        def get_file_url(split_index: int) -> str:
            return source.tables[source.splits[split_index].file].file.url

        roles = survey.roles
        column_stats = {
            name: ColumnStats(missing=stats.missing, low=stats.low, high=stats.high)
            for name, stats in survey.column_stats.items()
        }
        for name in () if roles.bounded else roles.labels:
            # One value beyond the limit is enough to show an overflow.
            counts = sorted(survey.column_stats[name].counts.items())[: MAX_CLASSES + 1]
            column_stats[name].counts = Counter(dict(counts))
            column_stats[name].max_counted = MAX_CLASSES

        longest_row = None
        if survey.entries is not None:
            longest_row = max(survey.entries.longest_row, survey.weightless_entries.longest_row)
        return cls(
            roles=roles,
            split_rows=dict(sorted(survey.kept_rows.items())),
            unlabelled_rows=survey.unlabelled_rows,
            column_stats=column_stats,
            true_counts=survey.one_hot.trues,
            one_hot_groups=[group for group in training_groups if survey.one_hot.exclusive(group)],
            leading_rows={} if survey.queries is None else survey.queries.leading_rows(get_file_url),
            longest_row=longest_row,
            known_categories=source.spec.text.known_categories,
            unseen_categories=unseen_categories,
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "DatasetSummary":
        return cls(
            roles=_roles_from_json(stored["roles"]),
            split_rows=dict(stored["split_rows"]),
            unlabelled_rows=stored["unlabeled_rows"],
            column_stats={name: _stats_from_json(stats) for name, stats in stored["columns"].items()},
            true_counts=stored["true_counts"],
            one_hot_groups=stored["one_hot_groups"],
            leading_rows=dict(stored["leading_rows"]),
            longest_row=stored["longest_row"],
            known_categories=tuple((name, tuple(values)) for name, values in stored["known_categories"]),
            unseen_categories=stored["unseen_categories"],
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "roles": _roles_to_json(self.roles),
            "split_rows": list(self.split_rows.items()),
            "unlabeled_rows": self.unlabelled_rows,
            "columns": {name: _stats_to_json(stats) for name, stats in self.column_stats.items()},
            "true_counts": self.true_counts,
            "one_hot_groups": self.one_hot_groups,
            "leading_rows": list(self.leading_rows.items()),
            "longest_row": self.longest_row,
            "known_categories": self.known_categories,
            "unseen_categories": self.unseen_categories,
        }

    @property
    def rows(self) -> int:
        """The number of rows with a label."""
        return sum(self.split_rows.values())

    def count_missing(self, name: str) -> int:
        """Return the number of rows that lack a feature. An eval set does not read a feature that training lacks."""
        return self.column_stats[name].missing if name in self.column_stats else self.rows

    def make_eval_detector(self) -> OneHotDetector:
        """Return the detector with which an eval set's survey checks this training set's flags and groups."""
        grouped_flags = [name for group in self.one_hot_groups for name in group]
        return OneHotDetector.among(list(self.true_counts), grouped_flags)


def _stats_to_json(stats: ColumnStats) -> dict[str, Any]:
    stored: dict[str, Any] = {"missing": stats.missing}
    if math.isfinite(stats.low) and math.isfinite(stats.high):
        stored["range"] = [stats.low, stats.high]
    if stats.counts:
        stored["counts"] = list(stats.counts.items())
    return stored


def _stats_from_json(stored: Mapping[str, Any]) -> ColumnStats:
    low, high = stored.get("range", (math.inf, -math.inf))
    counts = Counter(dict(stored.get("counts", ())))
    return ColumnStats(max_counted=MAX_CLASSES, missing=stored["missing"], low=low, high=high, counts=counts)


def _roles_to_json(roles: Roles) -> dict[str, Any]:
    return {
        "features": list(roles.features.items()),
        "labels": roles.labels,
        "label_kind": roles.label_kind,
        "weight": roles.weight,
        "margins": roles.margins,
        "qid": roles.qid,
        "sparse": roles.sparse,
        "declared_categorical": sorted(roles.declared),
        "unused": roles.unused,
    }


def _roles_from_json(stored: Mapping[str, Any]) -> Roles:
    return Roles(
        features={name: Kind(kind) for name, kind in stored["features"]},
        labels=tuple(stored["labels"]),
        label_kind=Kind(stored["label_kind"]),
        weight=stored["weight"],
        margins=tuple(stored["margins"]),
        qid=stored["qid"],
        sparse=stored["sparse"],
        declared=frozenset(stored["declared_categorical"]),
        unused=tuple((name, reason) for name, reason in stored["unused"]),
    )
