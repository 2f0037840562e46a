"""Computing a run's collections, once, onto the workers' shelves."""

import uuid
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import dask
from distributed import Client, get_worker

from daskgbm.cluster.pool import WorkerPool
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.frames.graphs import AlignedInputs, align_inputs, build_graph
from daskgbm.data.frames.partition import Partition, PartitionRef, build_partitions
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.events import Listener
from daskgbm.streaming.partition_cache import PartitionCache, StorePartitionTask
from daskgbm.text import did_you_mean

#: A dataset's key, and a strand's place in it.
PartitionKey = tuple[int, int]


class Materializer:
    def __init__(self, client: Client, datasets: Sequence[DatasetSpec], scratch: str | None) -> None:
        self._client, self._scratch, self._name = client, scratch, f"shelf-{uuid.uuid4().hex}"
        #: The datasets that are collections, without the columns that training does not need.
        self.specs = {key: _narrowed(spec, datasets) for key, spec in enumerate(datasets) if spec.collection}
        #: Other selections of the training set's rows. They are read from its shelves.
        self._twins = [key for key in self.specs if key and datasets[key].collection is datasets[0].collection]
        self._aligned_inputs: dict[PartitionKey, AlignedInputs] = {
            (key, place): strand
            for key, spec in self.specs.items()
            if key not in self._twins
            for place, strand in enumerate(align_inputs(spec.collection))  # type: ignore[arg-type]
        }
        self._ordered = datasets[0].qid is not None
        self._partition_refs: dict[Hashable, PartitionRef] = {}

    def materialize(self, pool: WorkerPool, listener: Listener) -> dict[int, list[Partition]]:
        """Those of each collection. What is still on a shelf of this crew is not computed again."""
        if not self.specs:
            return {}
        at_hand = [
            partition_ref for own in pool.run_on_all(_hold, (self._name, self._scratch)) for partition_ref in own
        ]
        for partition_ref in at_hand:
            self._accept(partition_ref)
        lacking = {(place, number) for place, count in self._counts.items() for number in range(count)}
        lacking -= {partition_ref.key for partition_ref in at_hand}
        listener.begin("Computing", len(lacking))
        self._send(pool, sorted(key for key in lacking if not self._aligned_inputs[key[0]].is_lazy), listener)
        self._compute(pool, sorted(key for key in lacking if self._aligned_inputs[key[0]].is_lazy), listener)
        aligned_inputs: dict[int, list[list[PartitionRef]]] = {key: [] for key, _ in self._aligned_inputs}
        for place, count in self._counts.items():
            aligned_inputs[place[0]].append([self._partition_refs[place, number] for number in range(count)])
        found = {key: build_partitions(own, self.specs[key].display_name) for key, own in aligned_inputs.items()}
        return found | dict.fromkeys(self._twins, found[0])

    @cached_property
    def _graph(self) -> tuple[dict[Any, Any], dict[PartitionKey, list[Hashable]]]:
        lazy = {place: strand for place, strand in self._aligned_inputs.items() if strand.is_lazy}
        graph, keys = build_graph(list(lazy.values()))
        return graph, dict(zip(lazy, keys, strict=True))

    @cached_property
    def _counts(self) -> dict[PartitionKey, int]:
        aligned_inputs = self._aligned_inputs.items()
        return {place: len(self._graph[1][place] if own.is_lazy else own.bounds()) for place, own in aligned_inputs}

    def _shelver(self, place: PartitionKey) -> StorePartitionTask:
        indexed = (place[0], 1) in self._aligned_inputs
        ordered, title = self._ordered or indexed, self.specs[place[0]].display_name
        return StorePartitionTask(self._name, self._scratch, self._aligned_inputs[place].names, title, ordered, indexed)

    def _send(self, pool: WorkerPool, keys: Sequence[tuple[PartitionKey, int]], listener: Listener) -> None:
        """In-memory rows, a partition to each worker at a time."""
        for start in range(0, len(keys), len(pool.workers)):
            jobs = {}
            for member, key in zip(pool.workers, keys[start:], strict=False):
                strand = self._aligned_inputs[key[0]]
                jobs[member.address] = (self._shelver(key[0]), key, strand.parts(*strand.bounds()[key[1]]))
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
                for outcome in pool.run(_shelve_given, jobs).values():
                    self._accept(outcome)
            listener.advance(len(jobs))

    def _compute(self, pool: WorkerPool, keys: Sequence[tuple[PartitionKey, int]], listener: Listener) -> None:
        """Dask places these tasks itself: tying them to workers would make it start all reads at once."""
        if not keys:
            return
        (graph, sources), name = self._graph, f"daskgbm-shelve-{uuid.uuid4().hex}"
        shelvers = {place: self._shelver(place) for place in sources}
        ends = {
            (name, i): (partial(_shelve_computed, shelvers[place], (place, number)), sources[place][number])
            for i, (place, number) in enumerate(keys)
        }
        tasks = self._client.get(graph | ends, list(ends), sync=False)
        try:
            for done in pool.completed(tasks):
                for outcome in self._outcomes(done):
                    self._accept(outcome)
                listener.advance(len(done))
        finally:
            for task in tasks:
                task.release()

    def _outcomes(self, tasks: list[Any]) -> list[PartitionRef | DaskGBMError]:
        try:
            return list(self._client.gather(tasks))
        except DaskGBMError:
            raise
        except Exception as error:
            raise DaskGBMError(f"Dask could not compute the data: {type(error).__name__}: {error}") from error

    def _accept(self, outcome: PartitionRef | DaskGBMError) -> None:
        if isinstance(outcome, DaskGBMError):
            raise outcome
        before, self._partition_refs[outcome.key] = self._partition_refs.get(outcome.key, outcome), outcome
        if (before.rows, before.digest) != (outcome.rows, outcome.digest):
            (key, _), number = outcome.key
            raise InputError(
                f"Partition {number} of {self.specs[key].display_name} had to be computed again, and now has other rows. "
                "Leave it unchanged and seed whatever is random in it, or write it to Parquet first."
            )


def _narrowed(spec: DatasetSpec, datasets: Sequence[DatasetSpec]) -> DatasetSpec:
    assert spec.collection is not None
    training = datasets[0]
    if spec.width:
        return spec
    columns, non_feature_columns = spec.collection.columns, {*spec.non_feature_columns, *training.non_feature_columns}
    deciding = [name for own in datasets if own.collection is spec.collection for name in own.selection.columns]
    named = (*spec.non_feature_columns, *(spec.features or ()), *spec.exclude, *spec.categorical) * (spec is training)
    for name in (*named, *deciding):
        if name not in columns:
            raise InputError(f"The column {name!r} is not in {spec.display_name}.{did_you_mean(name, columns)}")
    if spec.named != training.named and training.collection:
        raise InputError("Of the training set and an eval set only one has column names. Give the array feature_names.")
    features = training.features or (training.collection.columns if training.collection else columns)
    if lacking := [name for name in features if name not in {*columns, *non_feature_columns, *training.exclude}]:
        raise InputError(
            f"The feature {lacking[0]!r} is not in {spec.display_name}.{did_you_mean(lacking[0], columns)}"
        )
    collection = spec.collection.only({*non_feature_columns, *deciding} | set(features) - set(training.exclude))
    left = set(collection.columns)
    exclude, categorical = (tuple(name for name in names if name in left) for names in (spec.exclude, spec.categorical))
    return replace(spec, collection=collection, exclude=exclude, categorical=categorical)


@dataclass(frozen=True)
class _Hold:
    context: WorkerContext
    shelf: PartitionCache

    def close(self) -> None:
        self.shelf.held = False
        if not self.context.will_retry:
            self.shelf.remove()


def _hold(context: WorkerContext, which: tuple[str, str | None]) -> list[PartitionRef]:
    shelf = context.get_or_create("shelf", lambda: _Hold(context, PartitionCache.of(context.worker, *which))).shelf
    shelf.held = True
    return list(shelf.partition_refs.values())


def _shelve_given(
    context: WorkerContext, job: tuple[StorePartitionTask, Hashable, Sequence[Any]]
) -> PartitionRef | DaskGBMError:
    shelver, key, parts = job
    return shelver(context.worker, key, parts)


def _shelve_computed(shelver: StorePartitionTask, key: Hashable, parts: Sequence[Any]) -> PartitionRef | DaskGBMError:
    return shelver(get_worker(), key, parts)
