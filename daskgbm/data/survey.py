"""The one pass over a table that fixes its row counts, categories, classes and ranges."""

from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from daskgbm.data.batches import OFFSET_BITS, Batch, labelled
from daskgbm.data.flags import Bits, Flags, bits_of, count_of
from daskgbm.data.kinds import Kind, kind_of_text, number_like
from daskgbm.data.roles import Roles
from daskgbm.data.sample import Sample
from daskgbm.data.source import Source
from daskgbm.data.tally import Tally
from daskgbm.errors import InputError, excerpt

MOST_LEVELS = 10_000
MOST_DECLARED_LEVELS = 100_000
MOST_CLASSES = 10_000


@dataclass
class Survey:
    """What is known of a table. Each worker fills a blank one from its splits, and the driver merges them.

    Only rows with a label are looked at, and the result does not depend on who read which split.
    """

    roles: Roles
    tallies: dict[str, Tally]
    sample: Sample
    flags: Flags
    #: For each split that has any, the rows read and the rows with a label.
    read: Counter[int] = field(default_factory=Counter)
    kept: Counter[int] = field(default_factory=Counter)

    @classmethod
    def for_training(cls, source: Source, roles: Roles, max_bin: int) -> "Survey":
        tallies = {}
        for name, kind in roles.features.items():
            if kind in (Kind.CATEGORY, Kind.EMPTY):
                named = name in source.spec.categorical
                tallies[name] = Tally(most_counted=MOST_DECLARED_LEVELS if named else MOST_LEVELS)
            else:
                tallies[name] = Tally(most_numbers=max_bin + 1)
        sampled = [name for name, kind in roles.features.items() if kind in (Kind.NUMBER, Kind.TIME)]
        if roles.weight is not None:
            sampled.append(roles.weight)
        flags = Flags.among([name for name, kind in roles.features.items() if kind in (Kind.NUMBER, Kind.BOOLEAN)])
        return cls._blank(roles, tallies, Sample.sized(sampled, source.rows, max_bin, estimated=source.has_text), flags)

    @classmethod
    def for_evaluation(cls, roles: Roles, training: Flags) -> "Survey":
        flags = Flags.among(list(training.trues), training.compared)
        return cls._blank(roles, {name: Tally() for name in roles.features}, Sample((), 0, 0.0), flags)

    @classmethod
    def _blank(cls, roles: Roles, tallies: dict[str, Tally], sample: Sample, flags: Flags) -> "Survey":
        tallies[roles.label] = Tally(most_counted=MOST_CLASSES)
        if roles.weight is not None:
            tallies[roles.weight] = Tally()
        return cls(roles, tallies, sample, flags)

    @property
    def rows(self) -> int:
        return self.kept.total()

    @property
    def unlabelled_rows(self) -> int:
        return self.read.total() - self.rows

    def fill(self, batches: Iterable[Batch], threads: int, progress: Callable[[int], None]) -> None:
        with ThreadPoolExecutor(threads) as pool:
            for batch in batches:
                table, ids = batch.table.combine_chunks(), batch.row_ids()
                for split, _, rows in batch.stretches:
                    self.read[split] += rows
                if (present := labelled(table, self.roles.label)) is not None:
                    table, ids = table.filter(present), ids[present]
                splits, counts = np.unique(ids >> np.uint64(OFFSET_BITS), return_counts=True)
                self.kept.update(dict(zip(splits.tolist(), counts.tolist(), strict=True)))
                if table.num_rows:
                    self.flags.add(bits := self._tally_flags(table))
                    names = [name for name in self.tallies if name not in bits]
                    list(pool.map(self._tally, [table] * threads, [names[i::threads] for i in range(threads)]))
                    self.sample.add(table, ids)
                self._refuse_ids()
                progress(batch.table.num_rows)

    def merge(self, other: "Survey") -> None:
        for name, tally in self.tallies.items():
            tally.merge(other.tallies[name])
        self.sample.merge(other.sample)
        self.flags.merge(other.flags)
        self.read.update(other.read)
        self.kept.update(other.kept)

    def late_kinds(self) -> dict[str, Kind]:
        """The kinds of text columns that began empty and proved not to be. They need another pass."""
        kinds = {
            name: kind_of_text(self.levels(name)) for name, kind in self.roles.reading.items() if kind is Kind.EMPTY
        }
        return {name: kind for name, kind in kinds.items() if kind is not Kind.EMPTY}

    def levels(self, name: str) -> dict[str, int]:
        return {str(value): count for value, count in self.tallies[name].counts.items()}

    def check(self, source: Source) -> None:
        """Refuse a whole table that breaks a rule which no single batch could show."""
        where = ", ".join(source.spec.paths)
        if not self.rows:
            raise InputError(f"No row of {where} has a value in the label {self.roles.label!r}.")
        self._refuse_ids()
        for name, kind in self.roles.features.items():
            if kind is Kind.CATEGORY:
                self._refuse_numbers_as_text(name)
        if self.roles.weight is not None:
            weights = self.tallies[self.roles.weight]
            if weights.missing or weights.low < 0 or weights.high == 0:
                found = f"{weights.missing:,} missing values" if weights.missing else f"{weights.low:g}"
                raise InputError(
                    f"The weight {self.roles.weight!r} of {where} holds {found}. "
                    "Each labelled row needs a weight of 0 or more, and some row a weight above 0."
                )

    def _tally(self, table: pa.Table, names: list[str]) -> None:
        for name in names:
            self.tallies[name].add(table[name])

    def _tally_flags(self, table: pa.Table) -> dict[str, Bits]:
        found = {name: bits for name in self.flags.trues if (bits := bits_of(table[name])) is not None}
        for name, bits in found.items():
            self.tallies[name].add_flags(count_of(bits), table.num_rows)
        return found

    def _refuse_ids(self) -> None:
        for name, kind in self.roles.features.items():
            tally = self.tallies[name]
            if kind is Kind.CATEGORY and tally.overflowed:
                self._refuse_numbers_as_text(name)
                lift = f", or --categorical to allow {MOST_DECLARED_LEVELS:,}" * (tally.most_counted == MOST_LEVELS)
                raise InputError(
                    f"Column {name!r} has more than {tally.most_counted:,} distinct values, such as "
                    f"{excerpt(next(iter(tally.counts)))}, so it looks like an id. Use --exclude on it{lift}."
                )

    def _refuse_numbers_as_text(self, name: str) -> None:
        levels = self.levels(name)
        if name in self.roles.declared or kind_of_text(levels) is not Kind.NUMBER:
            return
        odd = next((level for level in levels if not number_like(level)), None)
        example = f"such as {excerpt(next(iter(levels)))}" if odd is None else f"except for {excerpt(odd)}"
        raise InputError(
            f"Column {name!r} is text, but nearly all of it is numbers, {example}. Store it as numbers "
            "(in CSV, --na-value names text that means missing), or use --categorical or --exclude on it."
        )
