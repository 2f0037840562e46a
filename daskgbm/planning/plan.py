"""The plan as the user sees it, as text, HTML and JSON.

These classes are public. Their module, names and fields are stored in users' pickles and in ``run.json``.
"""

import io
from dataclasses import asdict, dataclass, replace
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from daskgbm.text import format_count, format_size
from daskgbm.views.pages import render_html

_TEXT_WIDTH = 200
_MAX_LISTED_WORKERS = 12
_LEFT_ALIGNED_HEADINGS = ("worker", "scratch", "column", "role", "kind", "tier", "fits")


@dataclass(frozen=True)
class WorkerPlan:
    """One worker's training rows and its predicted peaks.

    Attributes:
        name: The worker's name in Dask.
        rows: The number of training rows that the worker gets. A worker with no rows takes no part in training.
        ram_bytes: The predicted peak of the worker's host memory.
        vram_bytes: The predicted peak of its GPU memory, or 0 when training on the CPU.
        disk_bytes: The predicted peak size of its scratch files.
        ram_limit_bytes: The host memory that the worker may use.
        vram_limit_bytes: The GPU memory that the worker may use, or 0 when training on the CPU.
        scratch: The folder in which the worker keeps its scratch files.
        read_bytes_per_round: What the worker reads of its training rows in each round, from the scratch disk or, in
            the `host` tier, from host memory. It assumes an empty page cache.
        sent_bytes_per_round: The most that the worker sends to the other workers in each round. It receives as much.
    """

    name: str
    rows: int
    ram_bytes: int
    vram_bytes: int
    disk_bytes: int
    ram_limit_bytes: int
    vram_limit_bytes: int
    scratch: str
    read_bytes_per_round: int = 0
    sent_bytes_per_round: int = 0


@dataclass(frozen=True)
class ColumnPlan:
    """How one column of the training set is used.

    Attributes:
        name: The column's name. All features of sparse rows are listed as one column, named by their range of indices.
        role: One of `feature`, `label`, `weight`, `margin`, `qid` and `unused`.
        kind: One of `number`, `boolean`, `time`, `category`, `empty` and `sparse`. For an unused column, it is the
            reason why the column is not used.
        levels: The number of a feature's categories, of a label's classes, or of the sparse indices that have values.
            It is `None` for other columns.
        nulls: The number of missing values. A feature's are counted in the rows that have a label. It is `None` for
            sparse and unused columns.
    """

    name: str
    role: str
    kind: str
    levels: int | None = None
    nulls: int | None = None


@dataclass(frozen=True)
class TierPlan:
    """What one tier would take, whether or not it was chosen.

    Attributes:
        tier: One of `memory`, `host`, `disk` and `sampled`.
        fits: Whether the tier fits within every worker's limits.
        read_bytes_per_tree: What all workers together read for each tree, from the scratch disk or, in the `host`
            tier, from host memory. It assumes an empty page cache.
        fewest_workers: The smallest number of workers of this size with which the tier fits, or `None` if no number
            is enough.
    """

    tier: str
    fits: bool
    read_bytes_per_tree: int
    fewest_workers: int | None = None


@dataclass(frozen=True, repr=False)
class Plan:
    """Where a training run puts its rows, and how much memory it is predicted to take. It prints as tables.

    Attributes:
        tier: The chosen tier: `memory`, `host`, `disk` or `sampled`.
        reason: Why that tier was chosen.
        device: Either `cpu` or `cuda`.
        rows: The number of training rows, not counting those without a label.
        unlabelled_rows: The number of rows that are left out because they have no label.
        batch_rows: The number of rows that a worker reads and passes to XGBoost at a time.
        workers: Each worker's rows and predicted peaks.
        columns: Each column's role, kind, number of categories and number of missing values.
        notes: Sentences on how the data is stored and trained, such as which columns are bundled.
        tiers: Every tier that could train this job, and whether it fits.
        resample_fraction: In the `sampled` tier, the sample's fraction of the rows. Otherwise `None`.
        resample_rounds: In the `sampled` tier, the number of rounds that grow on the first sample. Otherwise `None`.
        warnings: Sentences on features that are likely to harm the model.
        max_resample_rounds: The most rounds that grow on a later sample. It is `None` in the other tiers, and in a
            stored plan whose samples all serve `resample_rounds` rounds.
    """

    tier: str
    reason: str
    device: str
    rows: int
    unlabelled_rows: int
    batch_rows: int
    workers: tuple[WorkerPlan, ...]
    columns: tuple[ColumnPlan, ...] = ()
    notes: tuple[str, ...] = ()
    tiers: tuple[TierPlan, ...] = ()
    resample_fraction: float | None = None
    resample_rounds: int | None = None
    warnings: tuple[str, ...] = ()
    max_resample_rounds: int | None = None

    def __repr__(self) -> str:
        return render_plan(self)

    def _repr_html_(self) -> str:
        return render_html("plan.html", plan=self, headline=_format_headline(self))


def plan_to_json(plan: Plan) -> dict[str, Any]:
    """Return the plan's fields, with lists in place of tuples."""
    return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(plan).items()}


def plan_from_json(stored: dict[str, Any]) -> Plan:
    """Return a stored plan. A plan from an earlier release may lack the tiers, the notes and the warnings."""
    return replace(
        Plan(**stored),
        workers=tuple(WorkerPlan(**worker) for worker in stored["workers"]),
        columns=tuple(ColumnPlan(**column) for column in stored["columns"]),
        tiers=tuple(TierPlan(**tier) for tier in stored.get("tiers", ())),
        notes=tuple(stored.get("notes", ())),
        warnings=tuple(stored.get("warnings", ())),
    )


def render_plan(plan: Plan, *, columns: bool = True) -> str:
    """Return the plan as text. With ``columns=False``, the tables of the tiers and of the columns are left out."""
    sentences = [f"Tier {plan.tier}: {plan.reason}", *plan.notes]
    sentences += [f"Warning: {warning}" for warning in plan.warnings]
    tables = [_build_worker_table(plan)]
    if columns:
        tables += [_build_tier_table(plan), _build_column_table(plan)]

    output = io.StringIO()
    console = Console(file=output, width=_TEXT_WIDTH, color_system=None, force_jupyter=False)
    # `Text` keeps Rich from taking brackets in the user's names for markup.
    console.print(Text(_format_headline(plan)))
    for sentence in sentences:
        console.print(Text(sentence), soft_wrap=True)
    for table in tables:
        console.print("", table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def _format_headline(plan: Plan) -> str:
    feature_count = 0
    for column in plan.columns:
        if column.kind == "sparse":
            feature_count += column.levels or 0
        elif column.role == "feature":
            feature_count += 1
    return f"{format_count(plan.rows, 'row')} x {format_count(feature_count, 'feature')} on {plan.device}"


def _build_worker_table(plan: Plan) -> Table:
    gpu = plan.device == "cuda"
    memory_headings = ["RAM", "VRAM"] if gpu else ["RAM"]
    table = _create_table("worker", "rows", *memory_headings, "disk", "read/round", "sent/round", "scratch")
    workers = plan.workers
    if len(workers) > _MAX_LISTED_WORKERS:
        table.caption = f"These are the busiest of {format_count(len(workers), 'worker')}."
        workers = tuple(sorted(workers, key=lambda worker: -worker.rows)[:_MAX_LISTED_WORKERS])

    for worker in workers:
        memory = [f"{format_size(worker.ram_bytes)} of {format_size(worker.ram_limit_bytes)}"]
        if gpu:
            memory.append(f"{format_size(worker.vram_bytes)} of {format_size(worker.vram_limit_bytes)}")
        sizes = (worker.disk_bytes, worker.read_bytes_per_round, worker.sent_bytes_per_round)
        cells = (worker.name, f"{worker.rows:,}", *memory, *map(_format_size_or_dash, sizes), worker.scratch)
        table.add_row(*map(Text, cells))
    return table


def _build_tier_table(plan: Plan) -> Table:
    table = _create_table("tier", "fits", "fewest workers", "read for each tree")
    for tier in plan.tiers:
        fits = "yes" if tier.fits else "no"
        fewest_workers = f"{tier.fewest_workers:,}" if tier.fewest_workers else "-"
        table.add_row(tier.tier, fits, fewest_workers, _format_size_or_dash(tier.read_bytes_per_tree))
    return table


def _build_column_table(plan: Plan) -> Table:
    table = _create_table("column", "role", "kind", "categories", "missing")
    for column in plan.columns:
        counts = ("" if count is None else f"{count:,}" for count in (column.levels, column.nulls))
        table.add_row(*map(Text, (column.name, column.role, column.kind, *counts)))
    return table


def _create_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, caption_justify="left")
    for heading in headings:
        table.add_column(heading, justify="left" if heading in _LEFT_ALIGNED_HEADINGS else "right", overflow="fold")
    return table


def _format_size_or_dash(num_bytes: int) -> str:
    return format_size(num_bytes) if num_bytes else "-"
