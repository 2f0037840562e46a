"""The figures of a comparison, as Markdown, JSON and a chart."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from contest import AUC_TOLERANCE, OURS, XGBOOST, Target

MIB = 2**20


@dataclass(frozen=True)
class Run:
    seconds: float
    peak: int
    auc: float
    workers: int


@dataclass
class Results:
    title: str
    runs: dict[str, list[Run]] = field(default_factory=dict)
    #: Why a program could not run.
    failed: dict[str, str] = field(default_factory=dict)
    #: How long the bytes that the host tier scans take to reach the GPU.
    floor_seconds: float | None = None

    def median(self, program: str, figure: str) -> float:
        return median(getattr(run, figure) for run in self.runs[program])


def print_table(results: Results, targets: Sequence[Target]) -> bool:
    """Returns whether every target is met."""
    print(
        f"\n### {results.title}\n\n| program | workers | seconds, each run | peak, MiB | AUC |\n|---|---|---|---|---|"
    )
    for program, runs in results.runs.items():
        seconds = ", ".join(f"{run.seconds:.1f}" for run in runs)
        peak, auc = results.median(program, "peak") / MIB, results.median(program, "auc")
        print(f"| {program} | {runs[0].workers} | {seconds} | {peak:,.0f} | {auc:.4f} |")
    print()
    for program, reason in results.failed.items():
        print(f"- Could not run {program}: {reason}")
    if results.floor_seconds is not None:
        print(f"- The floor of the host tier, from the measured bandwidth: {results.floor_seconds:.1f} s")
    verdicts = [_judge(results, target) for target in targets]
    for program in (name for name in results.runs if name.startswith(OURS) and XGBOOST in results.runs):
        gap = results.median(program, "auc") - results.median(XGBOOST, "auc")
        verdicts.append(abs(gap) <= AUC_TOLERANCE)
        print(f"- AUC, {program} less {XGBOOST}: {gap:+.4f}, {'met' if verdicts[-1] else 'MISSED'}", flush=True)
    return all(verdicts)


def _judge(results: Results, target: Target) -> bool:
    pairs = zip(results.runs.get(target.program, ()), results.runs.get(target.peer, ()), strict=False)
    ratios = [getattr(ours, target.figure) / getattr(theirs, target.figure) for ours, theirs in pairs]
    met = bool(ratios) and median(ratios) <= target.most
    found = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})" if ratios else "not measured"
    verdict = "met" if met else "MISSED"
    print(f"- {target.figure}, {target.program} over {target.peer}: {found}, target {target.most}, {verdict}")
    return met


def save(everything: Sequence[Results], folder: Path) -> None:
    (folder / "speed.json").write_text(json.dumps([asdict(results) for results in everything], indent=1))
    if find_spec("matplotlib"):
        draw(everything, folder / "speed.svg")


def draw(everything: Sequence[Results], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure((9, 1.9 * len(everything)), layout="constrained")
    rows = figure.subplots(len(everything), 2, sharey="row", squeeze=False, width_ratios=(4, 3))
    for results, row in zip(everything, rows, strict=True):
        programs = sorted(results.runs, key=lambda program: (not program.startswith(OURS), program))[::-1]
        colours = ["#1f6feb" if program.startswith(OURS) else "#9aa4af" for program in programs]
        for axes, (name, unit, label) in zip(row, (("seconds", 1, "%.0f s"), ("peak", 2**30, "%.1f GiB")), strict=True):
            bars = axes.barh(programs, [results.median(program, name) / unit for program in programs], color=colours)
            axes.bar_label(bars, fmt=label, padding=3)
            axes.margins(x=0.2)
            axes.set_xticks([])
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        row[0].set_title(results.title, loc="left", fontsize=10, fontweight="bold")
        row[1].set_title("peak memory", loc="left", fontsize=10)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "daskgbm"}):
        figure.savefig(path, metadata={"Date": None})
