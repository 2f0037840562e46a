"""The plan as the user sees it."""

import io
from dataclasses import asdict, dataclass, replace
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from daskgbm.text import format_count, format_size
from daskgbm.views.pages import render_html


@dataclass(frozen=True)
class WorkerPlan:
    """One worker's training rows and its predicted peaks. A worker with no rows sits out."""

    name: str
    rows: int
    ram_bytes: int
    vram_bytes: int
    disk_bytes: int
    ram_limit_bytes: int
    vram_limit_bytes: int
    scratch: str


@dataclass(frozen=True)
class ColumnPlan:
    name: str
    #: ``feature``, ``label``, ``weight``, ``margin``, ``qid`` or ``unused``.
    role: str
    #: ``number``, ``boolean``, ``time``, ``category`` or ``empty``; for an unused column, the reason.
    #: All features of sparse rows are one column of kind ``sparse``, whose levels are the indices with values.
    kind: str
    levels: int | None = None
    nulls: int | None = None


@dataclass(frozen=True)
class TierPlan:
    tier: str
    fits: bool
    #: By all workers, from the scratch disk or, in the ``host`` tier, from host memory.
    read_bytes_per_tree: int


@dataclass(frozen=True, repr=False)
class Plan:
    """Where a training run puts its rows and what it is predicted to take. Prints as a table."""

    tier: str
    reason: str
    device: str
    rows: int
    unlabelled_rows: int
    batch_rows: int
    workers: tuple[WorkerPlan, ...]
    columns: tuple[ColumnPlan, ...] = ()
    #: Sentences on how the columns are trained.
    notes: tuple[str, ...] = ()
    #: Every tier that could train this task.
    tiers: tuple[TierPlan, ...] = ()
    #: In the ``sampled`` tier, the sample's share of the rows, and the rounds that grow on one sample.
    resample_fraction: float | None = None
    resample_rounds: int | None = None
    #: Sentences on features that are likely to harm the model.
    warnings: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return render_plan(self)

    def _repr_html_(self) -> str:
        return render_html("plan.html", plan=self, headline=_headline(self))


def plan_to_json(plan: Plan) -> dict[str, Any]:
    stored = asdict(plan)
    return stored | {name: list(stored[name]) for name in ("workers", "columns", "notes", "tiers", "warnings")}


def plan_from_json(stored: dict[str, Any]) -> Plan:
    workers = tuple(WorkerPlan(**worker) for worker in stored["workers"])
    columns = tuple(ColumnPlan(**column) for column in stored["columns"])
    tiers = tuple(TierPlan(**tier) for tier in stored.get("tiers", ()))
    notes, warnings = (tuple(stored.get(name, ())) for name in ("notes", "warnings"))
    return replace(Plan(**stored), workers=workers, columns=columns, tiers=tiers, notes=notes, warnings=warnings)


def _headline(plan: Plan) -> str:
    features = sum(
        column.levels or 0 if column.kind == "sparse" else column.role == "feature" for column in plan.columns
    )
    return f"{format_count(plan.rows, 'row')} x {format_count(features, 'feature')} on {plan.device}"


def render_plan(plan: Plan, *, columns: bool = True) -> str:
    gpu = plan.device == "cuda"
    workers = _table("worker", "rows", "RAM", *["VRAM"] * gpu, "disk", "scratch")
    for worker in plan.workers:
        memory = [f"{format_size(worker.ram_bytes)} of {format_size(worker.ram_limit_bytes)}"]
        memory += [f"{format_size(worker.vram_bytes)} of {format_size(worker.vram_limit_bytes)}"] * gpu
        disk = format_size(worker.disk_bytes) if worker.disk_bytes else "-"
        workers.add_row(*map(Text, (worker.name, f"{worker.rows:,}", *memory, disk, worker.scratch)))
    tiers = _table("tier", "fits", "read for each tree")
    for tier in plan.tiers:
        read = format_size(tier.read_bytes_per_tree) if tier.read_bytes_per_tree else "-"
        tiers.add_row(tier.tier, "yes" if tier.fits else "no", read)
    listing = _table("column", "role", "kind", "levels", "nulls")
    for column in plan.columns:
        counts = ("" if count is None else f"{count:,}" for count in (column.levels, column.nulls))
        listing.add_row(*map(Text, (column.name, column.role, column.kind, *counts)))

    text = io.StringIO()
    console = Console(file=text, width=200, color_system=None, force_jupyter=False)
    console.print(Text(_headline(plan)))
    for line in (f"Tier {plan.tier}: {plan.reason}", *plan.notes, *(f"Warning: {own}" for own in plan.warnings)):
        console.print(Text(line), soft_wrap=True)
    for table in (workers, tiers, listing) if columns else (workers,):
        console.print("", table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        words = heading in ("worker", "scratch", "column", "role", "kind", "tier", "fits")
        table.add_column(heading, justify="left" if words else "right", overflow="fold")
    return table
