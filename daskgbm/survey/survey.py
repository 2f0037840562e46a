"""The one pass over a table that fixes its row counts, categories, classes and ranges."""

from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskgbm.data.batches import OFFSET_BITS, Batch, labelled_mask
from daskgbm.data.core.kinds import ENTRIES, Kind, kind_of_text, number_like
from daskgbm.data.core.spec import MOST_DECLARED_LEVELS, DatasetSpec
from daskgbm.data.roles import Roles
from daskgbm.data.source import Source
from daskgbm.errors import InputError
from daskgbm.survey.column_stats import ColumnStats
from daskgbm.survey.one_hot import Bits, OneHotDetector, count_bits, pack_bits
from daskgbm.survey.query_groups import QueryGroups
from daskgbm.survey.sample import Sample
from daskgbm.survey.sparse import SparseColumnStats, SparseSample
from daskgbm.survey.weights import SKETCH_WEIGHT, SketchWeights
from daskgbm.text import excerpt

MOST_LEVELS = 10_000
MOST_CLASSES = 10_000


@dataclass
class Survey:
    """What is known of a table. Each worker fills a blank one from its splits, and the driver merges them.

    Only rows with a label are looked at, and the result does not depend on who read which split. A training
    row of weight 0 adds nothing to a numeric feature's range and values, from which the bins come. It counts for
    everything else, such as the categories and the missing values, because it is still a row of the matrix.
    """

    roles: Roles
    column_stats: dict[str, ColumnStats]
    sample: Sample | SparseSample
    one_hot: OneHotDetector
    entries: SparseColumnStats | None = None
    queries: QueryGroups | None = None
    #: Whether a feature may have too many levels to count, since only its most frequent ones are to be kept.
    capped: bool = False
    #: Of a training set whose rows do not all count alike.
    sketch_weights: SketchWeights | None = None
    #: The sparse rows of weight 0, which `entries` leaves out.
    weightless_entries: SparseColumnStats = field(default_factory=lambda: SparseColumnStats(0))
    #: For each split that has any, the rows read and the rows with a label.
    read_rows: Counter[int] = field(default_factory=Counter)
    kept_rows: Counter[int] = field(default_factory=Counter)

    @classmethod
    def for_training(cls, source: Source, roles: Roles, max_bin: int) -> "Survey":
        weights = SketchWeights.of(source.spec, roles)
        if roles.sparse:
            entry_sample = SparseSample(None if weights is None else SKETCH_WEIGHT)
            return replace(
                cls._blank(roles, {}, entry_sample, OneHotDetector.among([]), max_bin + 1), sketch_weights=weights
            )
        column_stats = {}
        for name, kind in roles.features.items():
            if kind in (Kind.CATEGORY, Kind.EMPTY):
                named = name in source.spec.categorical or source.spec.max_categories
                column_stats[name] = ColumnStats(most_counted=MOST_DECLARED_LEVELS if named else MOST_LEVELS)
            else:
                column_stats[name] = ColumnStats(most_numbers=max_bin + 1)
        sampled = [name for name, kind in roles.features.items() if kind in (Kind.NUMBER, Kind.TIME)]
        if weights is not None:
            sampled.append(SKETCH_WEIGHT)
        flags = OneHotDetector.among(
            [name for name, kind in roles.features.items() if kind in (Kind.NUMBER, Kind.BOOLEAN)]
        )
        # How many rows pass a sieve is not known, so the sample takes them all until it is full.
        sample = Sample.sized(sampled, 1 if source.row_filter else source.rows, max_bin, estimated=source.has_text)
        capped = source.spec.max_categories is not None
        return replace(cls._blank(roles, column_stats, sample, flags), capped=capped, sketch_weights=weights)

    @classmethod
    def for_evaluation(cls, roles: Roles, training: OneHotDetector) -> "Survey":
        flags = OneHotDetector.among(list(training.trues), training.compared)
        return cls._blank(
            roles, {name: ColumnStats() for name in roles.features if not roles.sparse}, Sample((), 0, 0.0), flags
        )

    @classmethod
    def _blank(
        cls,
        roles: Roles,
        column_stats: dict[str, ColumnStats],
        sample: Sample | SparseSample,
        flags: OneHotDetector,
        most_numbers: int = 0,
    ) -> "Survey":
        column_stats |= {name: ColumnStats(most_counted=MOST_CLASSES) for name in roles.labels}
        column_stats |= {name: ColumnStats() for name in (roles.weight, *roles.margins) if name is not None}
        entries = SparseColumnStats(most_numbers) if roles.sparse else None
        return cls(roles, column_stats, sample, flags, entries, None if roles.qid is None else QueryGroups(roles.qid))

    @property
    def rows(self) -> int:
        return self.kept_rows.total()

    @property
    def unlabelled_rows(self) -> int:
        return self.read_rows.total() - self.rows

    def fill(self, batches: Iterable[Batch], threads: int, progress: Callable[[int], None]) -> None:
        with ThreadPoolExecutor(threads) as pool:
            for batch in batches:
                table, ids = batch.table.combine_chunks(), batch.row_ids()
                for split, _, rows in batch.row_ranges:
                    self.read_rows[split] += rows
                if (present := labelled_mask(table, self.roles)) is not None:
                    table, ids = table.filter(present), ids[present]
                splits, counts = np.unique(ids >> np.uint64(OFFSET_BITS), return_counts=True)
                self.kept_rows.update(dict(zip(splits.tolist(), counts.tolist(), strict=True)))
                if table.num_rows:
                    table, has_weight = self._weigh(table)
                    self.one_hot.add(bits := self._tally_flags(table, has_weight))
                    names = [name for name in self.column_stats if name not in bits]
                    list(pool.map(partial(self._tally, table, has_weight), [names[i::threads] for i in range(threads)]))
                    self.sample.add(table, ids)
                    self._add_the_rest(table, ids, has_weight)
                self._refuse_ids()
                progress(batch.table.num_rows)

    def merge(self, other: "Survey") -> None:
        for name, tally in self.column_stats.items():
            tally.merge(other.column_stats[name])
        for part in ("sample", "one_hot", "entries", "weightless_entries", "queries"):
            if (own := getattr(self, part)) is not None:
                own.merge(getattr(other, part))
        self.read_rows.update(other.read_rows)
        self.kept_rows.update(other.kept_rows)

    def expand(self, spec: DatasetSpec) -> None:
        """Make a feature of each sparse column that has a value, once all rows have been seen."""
        if self.entries is None:
            return
        found, labels = self._sparse_tallies(self.entries), self.column_stats
        if odd := [name for name in (*spec.exclude, *(spec.features or ())) if not name.isdigit()]:
            raise InputError(f"Sparse columns are known by their indices, so there is no {odd[0]!r}.")
        excluded, chosen = set(spec.exclude), set(found if spec.features is None else spec.features)
        names = self.roles.features or [name for name in found if name in chosen and name not in excluded]
        if not names and self.rows:
            raise InputError(f"No features: no row of {spec.display_name} has a value.")
        self.roles = replace(self.roles, features=dict.fromkeys(names, Kind.NUMBER))
        self.column_stats = {name: found[name] for name in names if name in found} | labels

    @property
    def width(self) -> int:
        """One more than the highest sparse index."""
        if self.entries is None:
            return 0
        return int(np.append(self.entries.indices, self.weightless_entries.indices).max(initial=-1)) + 1

    def late_kinds(self) -> dict[str, Kind]:
        """The kinds of text columns that began empty and proved not to be. They need another pass."""
        kinds = {
            name: kind_of_text(self.categories(name))
            for name, kind in self.roles.column_kinds.items()
            if kind is Kind.EMPTY
        }
        return {name: kind for name, kind in kinds.items() if kind is not Kind.EMPTY}

    def categories(self, name: str) -> dict[str, int]:
        return {str(value): count for value, count in self.column_stats[name].counts.items()}

    def check(self, source: Source) -> None:
        """Refuse a whole table that breaks a rule which no single batch could show."""
        where = source.spec.display_name
        if not self.read_rows and not source.spec.selection.is_whole:
            raise InputError(source.spec.selection.no_rows(where))
        if not self.rows:
            raise InputError(f"No row of {where} has a value in the label {self.roles.label!r}.")
        self._refuse_ids()
        for name, kind in self.roles.features.items():
            if kind is Kind.CATEGORY:
                self._refuse_numbers_as_text(name)
        self.check_facts(source, whole=True)

    def check_facts(self, source: Source, *, whole: bool) -> None:
        """Refuse the margins or the weights, of all rows or of those so far."""
        where = source.spec.display_name
        for name in self.roles.margins:
            if self.column_stats[name].missing:
                raise InputError(f"The base margin {name!r} of {where} has missing values.")
        if self.roles.weight is not None:
            weights = self.column_stats[self.roles.weight]
            if weights.missing or weights.low < 0 or (whole and weights.high == 0):
                found = f"{weights.missing:,} missing values" if weights.missing else f"{weights.low:g}"
                raise InputError(
                    f"The weight {self.roles.weight!r} of {where} holds {found}. "
                    "Each labelled row needs a weight of 0 or more, and some row a weight above 0."
                )

    def _weigh(self, table: pa.Table) -> tuple[pa.Table, NDArray[np.bool_] | None]:
        """Return the table with the sample's weights, and which rows have any weight, or ``None`` if all do."""
        if self.sketch_weights is None:
            return table, None
        weights = self.sketch_weights.compute(table)
        return table.append_column(SKETCH_WEIGHT, pa.array(weights)), None if weights.all() else weights != 0

    def _sparse_tallies(self, entries: SparseColumnStats) -> dict[str, ColumnStats]:
        """Return a tally for each sparse column with a value in any row, in the order of the indices."""
        column_stats = entries.column_stats(self.rows)
        weightless = self.weightless_entries
        for index, count in zip(weightless.indices.tolist(), weightless.counts.tolist(), strict=True):
            column_stats.setdefault(str(index), ColumnStats(entries.most_numbers, missing=self.rows)).missing -= count
        return {name: column_stats[name] for name in sorted(column_stats, key=int)}

    def _add_the_rest(self, table: pa.Table, ids: NDArray[np.uint64], has_weight: NDArray[np.bool_] | None) -> None:
        if self.entries is not None and has_weight is None:
            self.entries.add(table[ENTRIES])
        elif self.entries is not None and has_weight is not None:
            self.weightless_entries.add(table[ENTRIES].filter(~has_weight))
            if has_weight.any():
                self.entries.add(table[ENTRIES].filter(has_weight))
        if self.queries is not None:
            self.queries.add(table, ids)
        if self.roles.bounded:
            lower, upper = (table[name] for name in self.roles.labels)
            sound = pc.and_(pc.and_(pc.less_equal(lower, upper), pc.greater(upper, 0)), pc.less(lower, np.inf))
            if (row := pc.index(sound.fill_null(False), False).as_py()) >= 0:
                raise InputError(
                    f"A row has {lower[row].as_py()} in {self.roles.label!r} and {upper[row].as_py()} in "
                    f"{self.roles.labels[1]!r}. It needs both bounds, in order, and the upper one above 0: "
                    "write 0 for no lower bound, and inf for no upper one."
                )

    def _tally(self, table: pa.Table, has_weight: NDArray[np.bool_] | None, names: list[str]) -> None:
        for name in names:
            tally = self.column_stats[name]
            if has_weight is not None and tally.most_numbers:
                tally.add_weighted(table[name], has_weight)
            else:
                tally.add(table[name])

    def _tally_flags(self, table: pa.Table, has_weight: NDArray[np.bool_] | None) -> dict[str, Bits]:
        found = {name: bits for name in self.one_hot.trues if (bits := pack_bits(table[name])) is not None}
        mask = None if has_weight is None else pack_bits(pa.chunked_array([has_weight]))
        if rows := table.num_rows if mask is None else count_bits(mask):
            for name, bits in found.items():
                self.column_stats[name].add_flags(count_bits(bits if mask is None else bits & mask), rows)
        return found

    def _refuse_ids(self) -> None:
        for name, kind in self.roles.features.items():
            if kind is Kind.CATEGORY and (tally := self.column_stats[name]).overflowed and not self.capped:
                self._refuse_numbers_as_text(name)
                lift = f", or --categorical to allow {MOST_DECLARED_LEVELS:,}" * (tally.most_counted == MOST_LEVELS)
                raise InputError(
                    f"Column {name!r} has more than {tally.most_counted:,} distinct values, such as "
                    f"{excerpt(next(iter(tally.counts)))}, so it looks like an id. Use --exclude on it, or "
                    f"--max-categories to keep its most frequent values{lift}."
                )

    def _refuse_numbers_as_text(self, name: str) -> None:
        levels = self.categories(name)
        if name in self.roles.declared or kind_of_text(levels) is not Kind.NUMBER:
            return
        odd = next((level for level in levels if not number_like(level)), None)
        example = f"such as {excerpt(next(iter(levels)))}" if odd is None else f"except for {excerpt(odd)}"
        raise InputError(
            f"Column {name!r} is text, but nearly all of it is numbers, {example}. Store it as numbers "
            "(in CSV, --na-value names text that means missing), or use --categorical or --exclude on it."
        )
