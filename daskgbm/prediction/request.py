"""How the rows of one dataset are scored, wherever they come from."""

import threading
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import xgboost
from distributed import Client

from daskgbm.data.core.kinds import ENTRIES, Kind
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.devices.cpu import Device
from daskgbm.devices.probe import get_device, gpu_problem
from daskgbm.encoding.layout import Layout
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.model.schema import read_schema
from daskgbm.model.scorer import OutputKinds, Scorer
from daskgbm.text import format_count, format_list

#: A batch stays in the CPU's cache. A GPU needs a much larger one to make up for its launches and copies.
_BATCH_BYTES = {"cpu": 8 * 2**20, "cuda": 128 * 2**20}
#: Each thread's last scorer on a GPU.
_gpu_scorers = threading.local()
#: A part's result is held whole when it becomes a Dask partition.
PART_BYTES = 64 * 2**20


@dataclass(frozen=True)
class PredictRequest:
    """The arguments of a prediction, besides its data."""

    booster: xgboost.Booster
    keep: Sequence[str]
    outputs: OutputKinds
    device: str

    def predictor(
        self, client: Client | None, spec: DatasetSpec, columns: Sequence[str], declared: Collection[str]
    ) -> "BatchPredictor":
        schema = read_schema(self.booster)
        margins = spec.margins or schema.layout.margins
        if not spec.margins and not set(margins) <= set(columns):
            warnings.warn(
                f"The model was trained on top of the base margin {format_list(margins)}, which {spec.display_name} lacks. "
                "The predictions start from the model's base score instead.",
                stacklevel=1,
            )
            margins = ()
        layout = replace(
            schema.match_roles(replace(spec, margins=margins), columns, declared, self.keep), margins=margins
        )
        scorer = Scorer(self.model, layout, self.outputs, Device())
        if margins and len(margins) != scorer.outputs:
            given = format_count(len(margins), "column")
            raise InputError(
                f"The base margin has {given}, but the model has {format_count(scorer.outputs, 'output')}."
            )
        predictions = scorer.schema()
        if clash := set(self.keep) & set(predictions.names):
            raise InputError(f"Cannot keep column {clash.pop()!r}: the predictions have that name.")
        device = _choose_device(client, "cpu" if layout.sparse_width else self.device)
        return BatchPredictor(layout, self.outputs, device, predictions)

    @property
    def model(self) -> bytes:
        return bytes(self.booster.save_raw("ubj"))


@dataclass(frozen=True)
class BatchPredictor:
    layout: Layout
    outputs: OutputKinds
    device: str
    predictions: pa.Schema

    @property
    def column_kinds(self) -> dict[str, Kind]:
        """The columns to read. Booleans are read as the numbers that they are."""
        kinds = {ENTRIES: Kind.SPARSE} if self.layout.sparse_width else self.layout.kinds
        features = {name: Kind.NUMBER if kind is Kind.BOOLEAN else kind for name, kind in kinds.items()}
        present = {name: kind for name, kind in features.items() if kind is not Kind.EMPTY}
        return present | dict.fromkeys(self.layout.margins, Kind.PRECISE)

    def row_bytes(self, kept: int) -> int:
        """Of the result."""
        return 4 * len(self.predictions) + 16 * kept

    def batch_rows(self, kept: int) -> int:
        read = 1024 if self.layout.sparse_width else 4 * len(self.layout.features)
        return max(1, _BATCH_BYTES[self.device] // (read + self.row_bytes(kept)))

    def predict_batch(
        self, model: bytes, tables: Iterable[pa.Table], threads: int = 1
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Each table, whose first columns are those of `reading`, with its predictions."""
        device, read = get_device(self.device), range(len(self.column_kinds))
        with device.in_thread(threads):
            scorer = self._scorer(model, device, threads)
            for table in tables:
                yield table, scorer.score(table.select(read))

    def _scorer(self, model: bytes, device: Device, threads: int) -> Scorer:
        """On a GPU, loading the model takes longer than scoring a partition, so a thread keeps its last one."""
        if self.device == "cpu":
            return Scorer(model, self.layout, self.outputs, device, threads)
        key = (model, self.layout, self.outputs, threads)
        if getattr(_gpu_scorers, "key", None) != key:
            _gpu_scorers.scorer = Scorer(model, self.layout, self.outputs, device, threads)
            _gpu_scorers.key = key
        scorer: Scorer = _gpu_scorers.scorer
        return scorer


def _choose_device(client: Client | None, asked: str) -> str:
    if asked == "cpu":
        return asked
    problem = next(filter(None, client.run(gpu_problem).values() if client else [gpu_problem()]), None)
    if problem and asked == "cuda":
        raise InputError(f"The device is cuda, but a worker has no usable GPU: {problem}. Use --device cpu.")
    if asked == "auto":
        notice(f"Using device cpu, because a worker has no usable GPU: {problem}." if problem else "Using device cuda.")
    return "cpu" if problem else "cuda"
