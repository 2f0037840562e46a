"""A dataset's files as one table."""

import itertools
from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from daskgbm.data.core.convert import convert_column
from daskgbm.data.core.files import File, list_files, partition_values
from daskgbm.data.core.kinds import ENTRIES, Kind, common_kind, kind_of_folders
from daskgbm.data.core.spec import DatasetSpec, TextOptions
from daskgbm.data.core.splits import Piece, Split, TableFile, group_adjacent
from daskgbm.data.filtering.limit import apply_row_limit
from daskgbm.data.filtering.pruning import matching_files
from daskgbm.data.filtering.row_filter import RowFilter
from daskgbm.data.formats import libsvm, parquet
from daskgbm.data.formats.csv import CsvFile
from daskgbm.data.formats.libsvm_parser import LABEL, QID, WEIGHT
from daskgbm.data.formats.registry import FORMATS, detect_format
from daskgbm.errors import InputError
from daskgbm.text import did_you_mean, format_list

#: A small table is still cut this often, so that any usual number of workers can share it evenly.
_SPLITS = 128
_FEWEST_SPLIT_ROWS = 16
_MOST_SPLIT_VALUES = 2**23

#: The columns to read, and what to make of each.
ColumnKinds = Mapping[str, Kind]


def find_spec_files(spec: DatasetSpec) -> list[File]:
    """Those of a dataset that may hold any of its rows."""
    return matching_files(
        spec, list_files(spec), lambda file: [name for table in inspect_files(spec, [file]) for name in table.columns]
    )


def inspect_files(spec: DatasetSpec, files: Sequence[File]) -> list[TableFile]:
    """Read each file's footer or beginning. Files with no rows are dropped."""
    tables: list[TableFile] = []
    latest_by_format: dict[str, TableFile] = {}
    for file in files:
        if not file.size:
            continue
        file = file.with_identity()
        format_name = detect_format(file, spec)
        table = FORMATS[format_name].inspect(file, spec, latest_by_format.get(format_name))
        if table is not None and table.rows:
            tables.append(table)
            latest_by_format[format_name] = table
    return tables


def _is_empty(table: TableFile, name: str) -> bool:
    return isinstance(table, parquet.ParquetFile) and name in table.empty_columns


@dataclass(frozen=True)
class Source:
    """The files of a dataset and their splits, or some of them."""

    spec: DatasetSpec
    tables: Mapping[int, TableFile]
    splits: tuple[Split, ...]
    #: If only some rows of the splits belong to the dataset.
    row_filter: RowFilter | None = None

    @classmethod
    def from_tables(cls, spec: DatasetSpec, tables: Sequence[TableFile], most_rows: int = 2**62) -> "Source":
        """No split has many more than ``most_rows`` rows."""
        if not tables:
            raise InputError(f"No rows in {spec.display_name}.")
        share = -(-sum(table.rows for table in tables) // _SPLITS)
        rows = max(_FEWEST_SPLIT_ROWS, min(share, _MOST_SPLIT_VALUES // max(len(tables[0].columns), 1)))
        cuts = ((number, *cut) for number, table in enumerate(tables) for cut in table.cut(min(rows, most_rows)))
        splits, thinning = [Split(index, *fields) for index, fields in enumerate(cuts)], 1.0
        if splits and spec.selection.limit is not None:
            splits, thinning = apply_row_limit(splits, tables, spec.selection.limit)
        if isinstance(tables[0], libsvm.LibsvmFile):  # Its fields say what they are.
            weight, qid = (name if any(name in table.columns for table in tables) else None for name in (WEIGHT, QID))
            roles: dict[str, Any] = {"weight": spec.weight or weight, "qid": spec.qid or qid}
            spec = replace(spec, labels=spec.labels or (LABEL,), named=False, **roles)
        numbered = tuple(replace(split, index=index) for index, split in enumerate(splits))
        source = cls(spec.without_collection(), dict(enumerate(tables)), numbered)
        source = replace(source, row_filter=source._row_filter(thinning))
        if not splits:
            raise InputError(spec.selection.no_rows(spec.display_name))
        return source

    def _row_filter(self, thinning: float) -> RowFilter | None:
        spec, holdout, term = self.spec, self.spec.selection.holdout, self.spec.selection.term
        if term is None and holdout is None and thinning == 1:
            return None
        roles = dict.fromkeys(term.columns if term else (), "condition's column")
        group = holdout.group if holdout else None
        if group and spec.qid not in (None, group):
            raise InputError(f"Queries are held out whole, so the group cannot be {group!r}. Leave it out.")
        if (holdout or thinning < 1) and (group := spec.qid or group):
            roles.setdefault(group, "group column")
        for name, role in roles.items():
            self.require(name, role)
        kinds = {name: Kind.CATEGORY if name in spec.categorical else self.kind(name) for name in roles}
        if nested := [name for name, kind in kinds.items() if kind in (Kind.NESTED, Kind.SPARSE)]:
            raise InputError(f"The {roles[nested[0]]} {nested[0]!r} is nested, so it cannot select rows.")
        return RowFilter(spec, kinds, group, thinning)

    def with_text_options(self, text: TextOptions) -> "Source":
        """Return the same splits, to be read with other options. The files are not inspected again."""
        tables = {
            number: replace(table, options=text) if isinstance(table, CsvFile) else table
            for number, table in self.tables.items()
        }
        return replace(self, spec=replace(self.spec, text=text), tables=tables)

    def with_categories_of(self, training: DatasetSpec, categories: Mapping[str, Iterable[str]]) -> "Source":
        """Return an eval set whose CSV cells keep the categories that the training set's survey found."""
        if self.spec.paths == training.paths:  # Held-out rows must be selected exactly as the training rows were.
            return self
        return self.with_text_options(self.spec.text.with_known_categories(categories, training.text))

    def share(self, splits: Iterable[Split]) -> "Source":
        """Only these splits, and only their files: what one worker is sent."""
        splits = tuple(splits)
        return replace(self, tables={split.file: self.tables[split.file] for split in splits}, splits=splits)

    @property
    def rows(self) -> int:
        """Estimated if any file is text, and counted before the sieve."""
        return sum(split.rows for split in self.splits)

    @property
    def has_text(self) -> bool:
        return any(table.is_text for table in self.tables.values())

    @property
    def needs_spill(self) -> bool:
        """Whether reading it again would cost more than keeping a copy."""
        return self.has_text or not all(table.file.local for table in self.tables.values())

    @property
    def sparse(self) -> bool:
        return any(ENTRIES in table.columns for table in self.tables.values())

    @property
    def holders(self) -> dict[int, str]:
        """The worker that has each split, for a collection."""
        return {split.index: holder for split in self.splits if (holder := self.tables[split.file].holder)}

    def units(self, most_rows: int = 2**62) -> list[list[Split]]:
        """The splits, grouped where reading them apart would fetch the same remote bytes twice."""

        def unit(split: Split) -> object:
            table = self.tables[split.file]
            return split.index if table.file.local else (split.file, table.unit(split))

        units = (list(splits) for _, splits in itertools.groupby(self.splits, unit))
        return [
            part
            for splits in units
            for part in ([splits] if sum(split.rows for split in splits) <= most_rows else [[one] for one in splits])
        ]

    @property
    def stored_columns(self) -> list[str]:
        return list(dict.fromkeys(name for table in self.tables.values() for name in table.columns))

    @property
    def index_columns(self) -> frozenset[str]:
        """The columns that the pandas metadata of any file marks as the index."""
        files = (table for table in self.tables.values() if isinstance(table, parquet.ParquetFile))
        return self.spec.index_columns.union(*(table.index_columns for table in files))

    @property
    def partition_keys(self) -> list[str]:
        """The Hive keys below the inputs' common folder. Keys above it can still be asked for by name."""
        stored = set(self.stored_columns)
        keys = (key for table in self.tables.values() for key in partition_values(table.file.relative))
        return [key for key in dict.fromkeys(keys) if key not in stored]

    def require(self, name: str, role: str) -> None:
        """Refuse a column that some file lacks."""
        tables = self.tables.values()
        lacking = [t.file.url for t in tables if name not in t.columns and name not in partition_values(t.file.url)]
        if not lacking:
            return
        if name == ENTRIES:
            raise InputError(f"{lacking[0]} is not sparse. A run's files are either all LIBSVM or sparse, or none.")
        if len(lacking) < len(tables):
            raise InputError(f"{lacking[0]} lacks the {role} {name!r}, which other files have.")
        known = self.stored_columns + self.partition_keys
        hint = did_you_mean(name, known) or f" Its columns are {format_list(known)}."
        if self.sparse:
            hint = " Sparse rows have no named columns: LIBSVM gives its own label, weight and qid."
        elif self.has_text and known[0] == "0":
            hint += " It was read as having no header; if it has one, use --header."
        elif self.has_text and len(known) == 1:
            hint += " If it has more, name the separator with --delimiter."
        elif role.startswith("condition") and not did_you_mean(name, known):
            hint += " Text goes in single quotes."
        raise InputError(f"The {role} {name!r} is not in {lacking[0]}.{hint}")

    def kind(self, name: str, role: str = "column") -> Kind:
        """What a column holds, over all files."""
        self.require(name, role)
        typed = [table for table in self.tables.values() if name in table.columns and not table.is_text]
        stored = {table.columns[name]: table.file.url for table in typed if not _is_empty(table, name)}
        # What text holds is a guess, so the first file with any value decides, and reading checks the rest.
        guessed = ((t.columns[name], t.file.url) for t in self.tables.values() if name in t.columns and t.is_text)
        stored.update(itertools.islice((pair for pair in guessed if pair[0] is not Kind.EMPTY), 1))
        stored.setdefault(self._kind_in_folders(name), "the folder names")
        kind = common_kind(stored)
        if kind is None:
            found = " but ".join(f"{kind} in {url}" for kind, url in stored.items() if kind is not Kind.EMPTY)
            raise InputError(f"Column {name!r} is of kind {found}. Use --categorical or --exclude on it.")
        # The type of an empty column counts unless it contradicts the values in the other files.
        return common_kind([kind, *(table.columns[name] for table in typed)]) or kind

    def _kind_in_folders(self, name: str) -> Kind:
        """Return the kind of a Hive key, over the files that do not store a column of that name."""
        files = [table.file for table in self.tables.values() if name not in table.columns]
        counts = Counter(filter(None, (partition_values(file.url)[name] for file in files)))
        markers = self.spec.text.na_values
        overall = files[0].key_kinds.get(name) if counts else None
        # A condition may have left only the numbers of a text key, or only the null markers of a numeric key.
        if overall is not None and (overall is Kind.CATEGORY or counts.keys() <= set(markers)):
            return overall
        return kind_of_folders(counts, markers)

    def holds_numbers(self, name: str) -> bool:
        try:
            return self.kind(name) is Kind.NUMBER
        except InputError:  # The files disagree.
            return False

    def read(self, reading: ColumnKinds, verbatim: Sequence[str] = ()) -> Generator[Piece, None, None]:
        """Every row of `splits`, once and in order: the converted columns, then the ``verbatim`` ones as stored."""
        wanted = [*reading.items(), *((name, None) for name in verbatim)]
        for run in group_adjacent(self.splits):
            table = self.tables[run[0].file]
            hints = {name: kind or Kind.EMPTY for name, kind in wanted if name in table.columns}
            finish = partial(self._finish, table, wanted)
            if self.row_filter is None:
                yield from table.read(run, hints, finish)
                continue
            # A value that cannot be converted does no harm in a row that is not selected.
            deciding = (name for name in self.row_filter.kinds if name in table.columns)
            hints |= {name: Kind.EMPTY for name in deciding if table.is_text or name not in hints}
            for piece in self.row_filter.filter_batch(table, run, table.read(run, hints, lambda rows: rows)):
                yield piece._replace(rows=finish(piece.rows))

    def _finish(
        self, table: TableFile, wanted: Sequence[tuple[str, Kind | None]], batch: pa.RecordBatch
    ) -> pa.RecordBatch:
        keys = partition_values(table.file.url)
        columns = []
        for name, kind in wanted:
            stored = name in table.columns
            values = batch.column(name) if stored else pa.array([keys[name]], pa.string())
            values = values if kind is None else convert_column(values, kind, self.spec.text, name, table.file.url)
            columns.append(values if stored else values.take(pa.repeat(0, batch.num_rows)))
        return pa.record_batch(columns, names=[name for name, _ in wanted])
