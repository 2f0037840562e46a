"""`load`, and the model that it gives."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost
from numpy.typing import NDArray

from daskgbm.data.core.collection import is_collection, is_lazy
from daskgbm.data.core.kinds import ENTRIES, Kind
from daskgbm.data.dataset import Dataset, get_spec
from daskgbm.data.frames.to_arrow import partition_to_arrow
from daskgbm.devices.cpu import Device
from daskgbm.encoding.blocks import widen
from daskgbm.encoding.layout import Class, Feature, stack_columns
from daskgbm.errors import InputError
from daskgbm.model.schema import read_schema
from daskgbm.model.scorer import OutputKinds, Scorer
from daskgbm.run_folder.loading import load_booster
from daskgbm.serving import values as cells
from daskgbm.serving.unknown_categories import UnknownCategoryMonitor
from daskgbm.text import did_you_mean, format_list

#: Up to here, a table is quicker value by value than column by column.
_FEW_ROWS = 16
#: The features, and the base margins if there are any.
_Encoded = tuple[Any, NDArray[np.float32] | None]


def load(model: Any, *, storage_options: Mapping[str, Any] | None = None) -> "Model":
    """A run folder, a model file, a booster or what `train` returned, ready to predict with no cluster.

    Raises:
        InputError: There is no finished model there.
    """
    return Model(load_booster(model, storage_options))


class Model:
    """A model that takes raw rows. Threads can share it, and it can be pickled."""

    def __init__(self, booster: xgboost.Booster) -> None:
        self._bytes, self._schema = bytes(booster.save_raw("ubj")), read_schema(booster)
        layout, text = self._schema.layout, self._schema.text
        self._scorer = Scorer(self._bytes, layout, OutputKinds(), Device())
        margins = (Feature(name, Kind.PRECISE) for name in layout.margins)
        self._encoders = {own.name: cells.encoder(own, text) for own in (*layout.features, *margins)}
        self._needed = frozenset(own.name for own in layout.features if own.kind is not Kind.EMPTY)
        self._monitors = {
            position: UnknownCategoryMonitor(feature, text.na_values)
            for position, feature in enumerate(layout.features)
            if feature.kind is Kind.CATEGORY and not feature.capped
        }

    @property
    def booster(self) -> xgboost.Booster:
        """A copy, for what only XGBoost does."""
        return xgboost.Booster(model_file=bytearray(self._bytes))

    @property
    def features(self) -> list[str]:
        return self._schema.layout.names

    @property
    def classes(self) -> list[Class] | None:
        """In the order of the probabilities, of which a binary model gives the last. ``None`` if labels are numbers
        that training used as they were."""
        return None if self._schema.layout.classes is None else list(self._schema.layout.classes)

    def predict(self, rows: Any, *, output_margin: bool = False) -> NDArray[Any]:
        """What `daskgbm.predict` gives, as an array with a value for each row, or a row of them for several outputs.

        Args:
            rows: A pandas, Polars or Arrow table, a dict of one row or of columns, or a list of dicts. Features are
                matched by name, and other columns are ignored. Nulls and unseen levels are missing, with a
                warning if most of a feature's values are unseen. A model without names takes a NumPy or SciPy matrix.
            output_margin: Give margins.

        Raises:
            InputError: A feature is absent, or holds what it cannot.
        """
        features, margins = self._encode(rows)
        if not features.shape[0]:
            return self._predict(np.full((1, features.shape[1]), np.nan, np.float32), None, output_margin)[:0]
        return self._predict(features, margins, output_margin)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.booster,)

    def __repr__(self) -> str:
        return f"<daskgbm.Model of {format_list(self.features, 5)}>"

    def _predict(self, features: Any, margins: Any, output_margin: bool) -> NDArray[Any]:
        values, classes = self._scorer.values(features, margins, output_margin), self._schema.layout.classes
        if output_margin or not self._scorer.classifies:
            return values
        return values.astype(np.int64) if classes is None else np.array(classes)[values.astype(np.intp)]

    def _encode(self, rows: Any) -> _Encoded:
        if isinstance(rows, pd.Series):
            rows = rows.to_dict()
        if isinstance(rows, Mapping):
            return self._of_values(*self._columns_of(rows))
        if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
            names = set().union(*rows) if rows else self._encoders
            columns = {name: [row.get(name) for row in rows] if name in self._encoders else [] for name in names}
            return self._of_values(columns, len(rows))
        if not is_collection(rows) or is_lazy(rows):
            raise InputError(
                f"predict takes a table in memory, a dict or a list of dicts, not this {type(rows).__name__}. "
                "For files and Dask collections, use daskgbm.predict."
            )
        is_small_frame = isinstance(rows, pd.DataFrame) and len(rows) <= _FEW_ROWS
        if is_small_frame and self._goes_by_value(names := rows.columns.tolist(), rows.dtypes.tolist()):
            return self._of_values(dict(zip(names, rows.to_numpy(object).T, strict=True)), len(rows))
        if not hasattr(rows, "iloc") and len(getattr(rows, "shape", ())) == 2 and rows.shape[0] <= _FEW_ROWS:
            table = pa.table(rows) if hasattr(rows, "__arrow_c_stream__") else None
            if table is not None and self._goes_by_value(names := table.column_names, table.schema.types):
                pairs = zip(names, table.columns, strict=True)
                return self._of_values({n: own.to_pylist() for n, own in pairs if n in self._encoders}, len(table))
        return self._of_table(rows)

    def _goes_by_value(self, names: Sequence[Any], dtypes: Iterable[Any]) -> bool:
        schema, distinct = self._schema, set(names)
        if not schema.layout.named or schema.uncoded or len(distinct) < len(names) or not self._needed <= distinct:
            return False
        used = {dtype for name, dtype in zip(names, dtypes, strict=True) if name in self._encoders}
        return all(cells.converts_by_value(dtype, schema.text) for dtype in used)

    def _columns_of(self, given: Mapping[str, Any]) -> tuple[Mapping[str, Any], int]:
        """Of a dict of one row, or of columns."""
        own = {name: value for name, value in given.items() if name in self._encoders}
        listed = {name: value for name, value in own.items() if _is_column(value)}
        if not listed:
            return {name: [value] for name, value in given.items()}, 1
        rows = len(next(iter(listed.values())))
        if odd := [name for name in own if name not in listed or len(own[name]) != rows]:
            raise InputError(f"{next(iter(listed))!r} has {rows:,} values and {odd[0]!r} has not. Give all as many.")
        return {**given, **{name: cells.list_values(values) for name, values in listed.items()}}, rows

    def _of_values(self, columns: Mapping[str, Sequence[Any]], rows: int) -> _Encoded:
        layout = self._schema.layout
        if layout.sparse_width:
            raise InputError("This model's features have no names. Give it a NumPy or SciPy matrix.")
        self._require(self._needed, columns)

        def encode(names: Collection[str]) -> list[list[float]]:
            blank = [None] * rows
            return [list(map(self._encoders[name], columns.get(name, blank))) for name in names]

        features, margins = encode([feature.name for feature in layout.features]), encode(self._margins_among(columns))
        for position, monitor in self._monitors.items():
            monitor.add_values(columns[layout.features[position].name], features[position])
        return np.array(features, np.float32).T, np.array(margins, np.float32).T if margins else None

    def _of_table(self, rows: Any) -> _Encoded:
        spec = get_spec(Dataset(rows), "rows")
        assert spec.collection is not None
        names, margins = spec.collection.columns, self._margins_among(spec.collection.columns)
        layout = self._schema.match_roles(replace(spec, margins=margins), names, (), ())
        kinds = {ENTRIES: Kind.SPARSE} if layout.sparse_width else layout.kinds
        reading = {name: kind for name, kind in kinds.items() if kind is not Kind.EMPTY}
        reading |= dict.fromkeys(margins, Kind.PRECISE)
        self._require(reading, names)
        member = spec.collection.only(reading).table
        found = partition_to_arrow([member.data], [member.names], cells.WHERE)
        if self._schema.uncoded:  # Their levels would pass for codes.
            self._schema.match_roles(replace(spec, margins=margins), names, found.declared, ())
        text = self._schema.text
        table = pa.table(
            {n: cells.column(found.table[n].combine_chunks(), n, kind, text) for n, kind in reading.items()}
        )
        for position, monitor in self._monitors.items():
            monitor.add_column(table[layout.features[position].name].combine_chunks())
        encoded = layout.encode(table)
        return encoded if layout.sparse_width else widen(encoded), stack_columns(table, margins) if margins else None

    def _margins_among(self, names: Collection[str]) -> tuple[str, ...]:
        margins = self._schema.layout.margins
        if all(name in names for name in margins):
            return margins
        warnings.warn(
            f"The model was trained on top of the base margin {format_list(margins)}, which {cells.WHERE} lack. "
            "The predictions start from the model's base score instead.",
            stacklevel=1,
        )
        return ()

    def _require(self, needed: Collection[str], given: Collection[Any]) -> None:
        if lacking := sorted(name for name in needed if name not in given):
            hint = did_you_mean(lacking[0], (str(name) for name in given if name not in needed))
            raise InputError(
                f"The rows lack the feature {format_list(lacking)}.{hint or ' For a missing value, give None.'}"
            )


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0 and not isinstance(value, str | bytes | Mapping)
