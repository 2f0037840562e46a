"""Describing a run's data to the planner, and adding what the manifest knows to the plan that comes back."""

from collections.abc import Sequence
from dataclasses import replace

from daskgbm.data.core.kinds import Kind, row_bytes
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.packing import ColumnEncoding, Packing
from daskgbm.planning.inputs import TableShape, Workload
from daskgbm.planning.plan import ColumnPlan, Plan
from daskgbm.planning.shards import rebalance
from daskgbm.quantized.source import REMOTE_FETCH_BYTES, QuantizedSource
from daskgbm.survey.query_groups import rows_with_whole_queries
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.config.sampled_support import find_unsupported
from daskgbm.training.preprocessing.choose_packing import feature_shapes
from daskgbm.training.preprocessing.manifest import DataManifest, SurveyedDataset, TrainingData
from daskgbm.xgb import objectives
from daskgbm.xgb.params import BoosterParams

#: A decoded entry of a sparse row takes this many bytes, and so does the row's offset.
_SPARSE_ENTRY_BYTES = 8
_TEXT_OFFSET_BYTES = 4
#: Few pieces have fewer rows than this. The smaller the pieces, the more often a category's text is stored.
_SMALL_PIECE_ROWS = 4096


def build_workload(data: TrainingData, request: TrainRequest, device: str, addresses: Sequence[str]) -> Workload:
    """Return the work to plan. ``addresses`` has the same meaning as in `describe_table`."""
    params = data.manifest.resolve_params(request.params)
    roles = data.manifest.training_set.roles
    if params.samples_rows:
        addresses = ()  # Where Dask computes a partition is a matter of chance, and row sampling must not be.
    training_shape, *eval_shapes = (describe_table(data, key, addresses) for key in range(len(data.sources)))
    return Workload(
        training_shape,
        tuple(eval_shapes),
        params.trees,
        device == "cuda",
        params.grouped,
        objectives.extra_row_bytes(params, roles, request.init_model is not None),
        objectives.single_worker_reason(params, roles),
        samplable=not find_unsupported(request.params, request.hooks, roles),
        rounds=request.rounds,
        init_model_bytes=0 if request.init_model is None else len(request.init_model.model),
    )


def describe_table(data: TrainingData, key: int, addresses: Sequence[str] = ()) -> TableShape:
    """Return the shape of one dataset.

    If the workers' ``addresses`` are given, each partition of a frame prefers the worker that holds it.
    """
    manifest = data.manifest
    dataset = manifest.datasets[key]
    source = data.sources[key]
    roles = dataset.roles

    split_rows = rows_with_whole_queries(dataset.split_rows, dataset.leading_rows)
    preferred_workers = dataset.preferred_workers
    if addresses and (holders := source.holders):
        balanced_holders = rebalance(split_rows, addresses, holders)
        indices = {address: index for index, address in enumerate(addresses)}
        preferred_workers = {split: indices[address] for split, address in balanced_holders.items()}

    present_shares = _compute_present_shares(manifest, key)
    true_shares = [count / dataset.rows for count in dataset.true_counts]
    shape = TableShape(
        split_rows=split_rows,
        features=tuple(feature_shapes(manifest.packing, manifest.bins, present_shares, true_shares)),
        row_bytes=_estimate_decoded_bytes(dataset, present_shares),
        decoder_bytes=len(roles.column_kinds) * max(table.decoder_bytes for table in source.tables.values()),
        all_float=manifest.packing.is_plain and set(manifest.layout.kinds.values()) <= {Kind.NUMBER, Kind.TIME},
        weighted=roles.weight is not None or bool(roles.class_weights),
        spilled=source.needs_spill,
        spilled_text_bytes=_estimate_text_bytes(manifest.layout),
        preferred_workers=preferred_workers,
        sparse=roles.sparse,
        longest_row=dataset.longest_row,
    )
    if isinstance(source, QuantizedSource) and not roles.sparse:
        return _describe_quantized(shape, source, manifest.packing)
    return shape


def _describe_quantized(shape: TableShape, source: QuantizedSource, packing: Packing) -> TableShape:
    """Return the shape of a dataset whose dense rows are stored as codes."""
    # Any other packing takes a lookup for each value, which the sampled tier does only once.
    is_stored_as_packed = all(column.way in (ColumnEncoding.PLAIN, ColumnEncoding.BUNDLE) for column in packing.columns)
    return replace(
        shape,
        # A batch is held as it was read and as it was joined.
        row_bytes=2 * source.stored_bytes / shape.rows,
        decoder_bytes=2 * REMOTE_FETCH_BYTES if source.needs_spill else 0,
        all_float=False,
        spilled_text_bytes=0,
        codes_in_place=is_stored_as_packed and not source.needs_spill,
    )


def complete_plan(plan: Plan, manifest: DataManifest, params: BoosterParams) -> Plan:
    """Return the planner's plan with the columns, the notes and the warnings that the user is shown."""
    return replace(
        plan,
        unlabelled_rows=manifest.training_set.unlabelled_rows,
        columns=(*_describe_features(manifest), *_describe_other_columns(manifest)),
        notes=plan.notes + manifest.packing.notes + _note_subsample(plan, params),
        warnings=manifest.warnings,
    )


def _compute_present_shares(manifest: DataManifest, key: int) -> list[float]:
    """Return for each feature the share of a dataset's rows that have a value."""
    dataset = manifest.datasets[key]
    shares = []
    for missing, kind in zip(dataset.missing_counts, manifest.layout.kinds.values(), strict=True):
        if key > 0 and kind is Kind.CATEGORY:
            missing = max(missing, 1)  # An eval set may hold a category that training lacks, which becomes missing.
        shares.append(1 - missing / dataset.rows)
    return shares


def _estimate_decoded_bytes(dataset: SurveyedDataset, present_shares: Sequence[float]) -> float:
    """Return the bytes that are decoded for each labeled row. Unlabeled rows are decoded before they are dropped."""
    roles = dataset.roles
    decoded_bytes: float = row_bytes(kind for kind in roles.column_kinds.values() if kind is not Kind.SPARSE)
    if roles.sparse:
        decoded_bytes += _SPARSE_ENTRY_BYTES * (1 + sum(present_shares))
    return decoded_bytes * (1 + dataset.unlabelled_rows / dataset.rows)


def _estimate_text_bytes(layout: Layout) -> float:
    """Return the bytes of text for each row of a piece, which holds each of its distinct categories once."""
    text_bytes = 0.0
    for feature in layout.features:
        if feature.levels:
            average_bytes = len("".join(feature.levels).encode()) / len(feature.levels) + _TEXT_OFFSET_BYTES
            distinct_share = 1 if feature.capped else min(1, len(feature.levels) / _SMALL_PIECE_ROWS)
            text_bytes += average_bytes * distinct_share
    return text_bytes


def _note_subsample(plan: Plan, params: BoosterParams) -> tuple[str, ...]:
    subsample = float(params.values.get("subsample", 1))
    if not subsample < 1:
        return ()
    if plan.tier == "sampled":
        return (f"subsample={subsample} gives each tree only that share of the sample. You may want to leave it out.",)

    note = f"subsample={subsample} does not save memory or reading: every row stays in the matrix."
    if any(tier_plan.tier == "sampled" for tier_plan in plan.tiers):
        note += ' `tier="sampled"` does.'
    return (note,)


def _describe_features(manifest: DataManifest) -> list[ColumnPlan]:
    layout = manifest.layout
    if manifest.training_set.roles.sparse:
        return [ColumnPlan(f"0 to {layout.width - 1}", "feature", "sparse", len(layout.features))]
    return [
        ColumnPlan(feature.name, "feature", feature.kind.value, len(feature.levels) or None, missing)
        for feature, missing in zip(layout.features, manifest.training_set.missing_counts, strict=True)
    ]


def _describe_other_columns(manifest: DataManifest) -> list[ColumnPlan]:
    roles = manifest.training_set.roles
    label_kind = Kind.NUMBER if roles.label_kind in (Kind.PRECISE, Kind.BOUND) else roles.label_kind
    num_classes = len(manifest.layout.classes or ()) or None
    unlabelled_rows = manifest.training_set.unlabelled_rows

    columns = [ColumnPlan(name, "label", label_kind.value, num_classes, unlabelled_rows) for name in roles.labels]
    if roles.weight:
        columns.append(ColumnPlan(roles.weight, "weight", Kind.NUMBER.value, None, 0))
    columns += [ColumnPlan(name, "margin", Kind.NUMBER.value, None, 0) for name in roles.margins]
    if roles.qid:
        columns.append(ColumnPlan(roles.qid, "qid", Kind.CATEGORY.value, None, 0))
    columns += [ColumnPlan(name, "unused", reason) for name, reason in roles.unused]
    return columns
