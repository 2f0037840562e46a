"""A dataset's files as one table that is cut into splits."""

import itertools
from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from daskgbm.data.core.convert import convert_column
from daskgbm.data.core.files import File, list_files, partition_values
from daskgbm.data.core.kinds import ENTRIES, Kind, common_kind, kind_of_folders
from daskgbm.data.core.quantized_folders import refuse_quantized_files
from daskgbm.data.core.spec import DatasetSpec, TextOptions
from daskgbm.data.core.splits import Piece, Split, TableFile, group_adjacent
from daskgbm.data.filtering.limit import apply_row_limit
from daskgbm.data.filtering.pruning import prune_files
from daskgbm.data.filtering.row_filter import RowFilter
from daskgbm.data.formats.csv import CsvFile
from daskgbm.data.formats.libsvm import LibsvmFile
from daskgbm.data.formats.libsvm_parser import LABEL, QID, WEIGHT
from daskgbm.data.formats.parquet import ParquetFile
from daskgbm.data.formats.registry import FORMATS, detect_format
from daskgbm.errors import InputError
from daskgbm.text import did_you_mean, format_list

#: Even a small table is cut into about this many splits, so that any usual number of workers can share it evenly.
_TARGET_SPLITS = 128
_MIN_SPLIT_ROWS = 16
_MAX_SPLIT_VALUES = 2**23
_UNLIMITED_ROWS = 2**62
#: How messages describe a column that a SQL condition names.
_CONDITION_ROLE = "condition's column"

#: The columns to read, each with the kind to convert it to.
ColumnKinds = Mapping[str, Kind]


def find_spec_files(spec: DatasetSpec) -> list[File]:
    """List a dataset's files, except those whose Hive folders show that no row matches the dataset's condition."""

    def read_column_names(file: File) -> list[str]:
        return [name for table in inspect_files(spec, [file]) for name in table.columns]

    files = list_files(spec)
    refuse_quantized_files(files)
    return prune_files(spec, files, read_column_names)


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


@dataclass(frozen=True)
class Source:
    """The inspected files of a dataset and their splits, or a subset of the splits.

    The driver builds the source of a whole dataset, and sends each worker the subset that the worker reads. A source
    holds no rows and no open file.
    """

    spec: DatasetSpec
    #: The files, or the partitions of a collection, by the number in `Split.file`.
    tables: Mapping[int, TableFile]
    splits: tuple[Split, ...]
    #: This is set if only some rows of the splits belong to the dataset.
    row_filter: RowFilter | None = None

    @classmethod
    def from_tables(cls, spec: DatasetSpec, tables: Sequence[TableFile], most_rows: int = _UNLIMITED_ROWS) -> "Source":
        """Cut inspected files into splits. No split has many more rows than ``most_rows``."""
        if not tables:
            raise InputError(f"No rows in {spec.display_name}.")

        splits = _cut_tables(tables, min(_choose_split_rows(tables), most_rows))
        keep_fraction = 1.0
        if splits and spec.selection.limit is not None:
            splits, keep_fraction = apply_row_limit(splits, tables, spec.selection.limit)
        renumbered_splits = tuple(replace(split, index=index) for index, split in enumerate(splits))

        if isinstance(tables[0], LibsvmFile):
            spec = _apply_format_roles(spec, tables)
        source = cls(spec.without_collection(), dict(enumerate(tables)), renumbered_splits)
        # The filter comes first, so that a misspelled column is reported as such even if no split is left.
        source = replace(source, row_filter=source._build_row_filter(keep_fraction))
        if not splits:
            raise InputError(spec.selection.no_rows(spec.display_name))
        return source

    def _build_row_filter(self, keep_fraction: float) -> RowFilter | None:
        """Return the filter for the dataset's condition, holdout and row limit, or ``None`` if all rows are kept."""
        spec = self.spec
        condition = spec.selection.term
        holdout = spec.selection.holdout
        if condition is None and holdout is None and keep_fraction == 1:
            return None

        role_by_column = dict.fromkeys(condition.columns if condition else (), _CONDITION_ROLE)
        group = holdout.group if holdout else None
        if group and spec.qid not in (None, group):
            raise InputError(f"Queries are held out whole, so the group cannot be {group!r}. Leave it out.")
        if holdout or keep_fraction < 1:
            group = spec.qid or group
            if group:
                role_by_column.setdefault(group, "group column")

        for name, role in role_by_column.items():
            self.require(name, role)
        kinds = {name: Kind.CATEGORY if name in spec.categorical else self.kind(name) for name in role_by_column}
        for name, kind in kinds.items():
            if kind in (Kind.NESTED, Kind.SPARSE):
                raise InputError(f"The {role_by_column[name]} {name!r} is nested, so it cannot select rows.")
        return RowFilter(spec=spec, kinds=kinds, group=group, keep_fraction=keep_fraction)

    def with_text_options(self, text: TextOptions) -> "Source":
        """Return the same splits, to be read with other options. The files are not inspected again."""
        tables = {
            number: replace(table, options=text) if isinstance(table, CsvFile) else table
            for number, table in self.tables.items()
        }
        return replace(self, spec=replace(self.spec, text=text), tables=tables)

    def without_decoder_threads(self) -> "Source":
        """Return a source whose Parquet files are decoded in the thread that reads them."""
        tables = {
            number: replace(table, use_threads=False) if isinstance(table, ParquetFile) else table
            for number, table in self.tables.items()
        }
        return replace(self, tables=tables)

    def with_categories_of(self, training: DatasetSpec, categories: Mapping[str, Iterable[str]]) -> "Source":
        """Return an eval set whose CSV cells keep the categories that the training set's survey found."""
        if self.spec.paths == training.paths:  # Held-out rows must be selected exactly as the training rows were.
            return self
        return self.with_text_options(self.spec.text.with_known_categories(categories, training.text))

    def share(self, splits: Iterable[Split]) -> "Source":
        """Return a source with only these splits and their files, which is small enough to send to a worker."""
        splits = tuple(splits)
        return replace(self, tables={split.file: self.tables[split.file] for split in splits}, splits=splits)

    @property
    def rows(self) -> int:
        """The number of rows before the row filter. It is an estimate if any file is text."""
        return sum(split.rows for split in self.splits)

    @property
    def has_text(self) -> bool:
        """Whether any file has a text format, such as CSV or LIBSVM."""
        return any(table.is_text for table in self.tables.values())

    @property
    def needs_spill(self) -> bool:
        """Whether reading the files again would cost more than keeping a local copy of the decoded rows."""
        return self.has_text or not all(table.file.local for table in self.tables.values())

    @property
    def sparse(self) -> bool:
        """Whether any file holds sparse rows."""
        return any(ENTRIES in table.columns for table in self.tables.values())

    @property
    def holders(self) -> dict[int, str]:
        """The address of the worker that holds each split of a collection, by split index. It is empty for files."""
        return {split.index: holder for split in self.splits if (holder := self.tables[split.file].holder)}

    def units(self, most_rows: int = _UNLIMITED_ROWS) -> list[list[Split]]:
        """Group the splits that one worker should read together, so that no remote bytes are fetched twice.

        A group of more than ``most_rows`` rows is broken up into single splits.
        """

        def get_group_key(split: Split) -> object:
            table = self.tables[split.file]
            return split.index if table.file.local else (split.file, table.fetch_group(split))

        groups: list[list[Split]] = []
        for _, grouped_splits in itertools.groupby(self.splits, get_group_key):
            group = list(grouped_splits)
            if sum(split.rows for split in group) <= most_rows:
                groups.append(group)
            else:
                groups.extend([split] for split in group)
        return groups

    @property
    def stored_columns(self) -> list[str]:
        """The columns that any file stores, in the order in which they first appear."""
        return list(dict.fromkeys(name for table in self.tables.values() for name in table.columns))

    @property
    def index_columns(self) -> frozenset[str]:
        """The columns that the pandas metadata of any file marks as the index."""
        tables = (table for table in self.tables.values() if isinstance(table, ParquetFile))
        return self.spec.index_columns.union(*(table.index_columns for table in tables))

    @property
    def partition_keys(self) -> list[str]:
        """The Hive keys below the inputs' common folder. A key above that folder can still be requested by name."""
        stored_columns = set(self.stored_columns)
        keys = (key for table in self.tables.values() for key in partition_values(table.file.relative))
        return [key for key in dict.fromkeys(keys) if key not in stored_columns]

    def require(self, name: str, role: str) -> None:
        """Raise an error unless every file has this column or Hive key. ``role`` describes the column in the error."""
        urls_without_column = [
            table.file.url
            for table in self.tables.values()
            if name not in table.columns and name not in partition_values(table.file.url)
        ]
        if not urls_without_column:
            return

        url = urls_without_column[0]
        if name == ENTRIES:
            raise InputError(f"{url} is not sparse. A run's files are either all LIBSVM or sparse, or none.")
        if len(urls_without_column) < len(self.tables):
            raise InputError(f"{url} lacks the {role} {name!r}, which other files have.")
        raise InputError(f"The {role} {name!r} is not in {url}.{self._advise_on_unknown_column(name, role)}")

    def _advise_on_unknown_column(self, name: str, role: str) -> str:
        """Return the advice, with a leading space, for a column that no file has."""
        if self.sparse:
            return " Sparse rows have no named columns: LIBSVM gives its own label, weight and qid."

        columns = self.stored_columns + self.partition_keys
        suggestion = did_you_mean(name, columns)
        advice = suggestion or f" Its columns are {format_list(columns)}."
        if self.has_text and columns[0] == "0":
            advice += " It was read as having no header; if it has one, use `header=True`."
        elif self.has_text and len(columns) == 1:
            advice += " If it has more, name the separator with `delimiter=`."
        elif role == _CONDITION_ROLE and not suggestion:
            advice += " Text goes in single quotes."
        return advice

    def kind(self, name: str, role: str = "column") -> Kind:
        """Return the kind of a column over all files. Raise an error if a file lacks it, or the files disagree."""
        self.require(name, role)
        tables = [table for table in self.tables.values() if name in table.columns]
        typed_tables = [table for table in tables if not table.is_text]

        location_by_kind = {
            table.columns[name]: table.file.url for table in typed_tables if not _is_empty_column(table, name)
        }
        # The kind of a text column is a guess, so the first file with any value decides, and reading checks the others.
        for table in tables:
            if table.is_text and table.columns[name] is not Kind.EMPTY:
                location_by_kind[table.columns[name]] = table.file.url
                break
        location_by_kind.setdefault(self._infer_partition_kind(name), "the folder names")

        kind = common_kind(location_by_kind)
        if kind is None:
            location_by_kind.pop(Kind.EMPTY, None)
            conflict = " but ".join(f"{kind} in {location}" for kind, location in location_by_kind.items())
            raise InputError(f"Column {name!r} is of kind {conflict}. Use `categorical=` or `exclude=` on it.")
        # The type of an empty column counts unless it contradicts the values in the other files.
        return common_kind([kind, *(table.columns[name] for table in typed_tables)]) or kind

    def _infer_partition_kind(self, name: str) -> Kind:
        """Return the kind of a Hive key, over the files that do not store a column of that name."""
        files = [table.file for table in self.tables.values() if name not in table.columns]
        value_counts = Counter(filter(None, (partition_values(file.url)[name] for file in files)))
        null_markers = self.spec.text.na_values

        # A condition may have left only the numbers of a text key, or only the null markers of a numeric key.
        kind_before_pruning = files[0].key_kinds.get(name) if value_counts else None
        if kind_before_pruning is Kind.CATEGORY:
            return Kind.CATEGORY
        if kind_before_pruning is not None and value_counts.keys() <= set(null_markers):
            return kind_before_pruning
        return kind_of_folders(value_counts, null_markers)

    def holds_numbers(self, name: str) -> bool:
        """Return whether the files agree that a column holds numbers."""
        try:
            return self.kind(name) is Kind.NUMBER
        except InputError:  # The files disagree.
            return False

    def read(self, column_kinds: ColumnKinds, verbatim: Sequence[str] = ()) -> Generator[Piece, None, None]:
        """Yield the selected rows of the splits, once and in order.

        Each piece has the columns of ``column_kinds``, converted, and then the ``verbatim`` columns as they are stored.
        """
        columns = [*column_kinds.items(), *((name, None) for name in verbatim)]
        for splits in group_adjacent(self.splits):
            table = self.tables[splits[0].file]
            # The kinds are hints to the reader. A reader does not parse a column whose hint is EMPTY.
            hints = {name: kind or Kind.EMPTY for name, kind in columns if name in table.columns}
            convert = partial(self._convert_batch, table, columns)
            if self.row_filter is None:
                yield from table.read(splits, hints, convert)
                continue

            for name in self.row_filter.kinds:
                if name in table.columns and (table.is_text or name not in hints):
                    hints[name] = Kind.EMPTY
            # Rows are converted after the filter, because a bad value does no harm in a row that is not selected.
            unconverted = table.read(splits, hints, lambda batch: batch)
            for piece in self.row_filter.filter_pieces(table, splits, unconverted):
                yield piece._replace(rows=convert(piece.rows))

    def _convert_batch(
        self, table: TableFile, columns: Sequence[tuple[str, Kind | None]], batch: pa.RecordBatch
    ) -> pa.RecordBatch:
        """Return the requested columns of a decoded batch. A column whose kind is ``None`` is not converted."""
        hive_values = partition_values(table.file.url)
        stored_values = dict(zip(batch.schema.names, batch.columns, strict=True))
        arrays = []
        for name, kind in columns:
            # A Hive key has one value for the whole file, which is converted once and then repeated.
            is_stored = name in table.columns
            values = stored_values[name] if is_stored else pa.array([hive_values[name]], pa.string())
            if kind is not None:
                values = convert_column(values, kind, self.spec.text, name, table.file.url)
            arrays.append(values if is_stored else values.take(pa.repeat(0, batch.num_rows)))
        return pa.record_batch(arrays, names=[name for name, _ in columns])


def _choose_split_rows(tables: Sequence[TableFile]) -> int:
    """Return the number of rows that a split should have at most."""
    total_rows = sum(table.rows for table in tables)
    rows_for_even_shares = -(-total_rows // _TARGET_SPLITS)
    rows_for_max_values = _MAX_SPLIT_VALUES // max(len(tables[0].columns), 1)
    return max(_MIN_SPLIT_ROWS, min(rows_for_even_shares, rows_for_max_values))


def _cut_tables(tables: Sequence[TableFile], split_rows: int) -> list[Split]:
    splits: list[Split] = []
    for file_number, table in enumerate(tables):
        for start, stop, rows in table.cut(split_rows):
            splits.append(Split(index=len(splits), file=file_number, start=start, stop=stop, rows=rows))
    return splits


def _apply_format_roles(spec: DatasetSpec, tables: Sequence[TableFile]) -> DatasetSpec:
    """Use the label, weight and qid that the file format defines, wherever the user named no other column."""
    stored_columns = {name for table in tables for name in table.columns}
    stored_weight = WEIGHT if WEIGHT in stored_columns else None
    stored_qid = QID if QID in stored_columns else None
    return replace(
        spec,
        labels=spec.labels or (LABEL,),
        weight=spec.weight or stored_weight,
        qid=spec.qid or stored_qid,
        named=False,
    )


def _is_empty_column(table: TableFile, name: str) -> bool:
    return isinstance(table, ParquetFile) and name in table.empty_columns
