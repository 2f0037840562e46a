"""Reporting the figures of a comparison as Markdown, as JSON and as a chart."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from measure import MIB
from workloads import AUC_TOLERANCE, OURS, XGBOOST, Target

#: Each panel of the chart: the field of `Run`, its unit, and the format of the bars' labels.
_PANELS = (("seconds", 1, "%.0f s"), ("peak", 2**30, "%.1f GiB"))


@dataclass(frozen=True)
class Run:
    """The figures of one run of one program."""

    seconds: float
    #: The peak memory of the whole process tree, in bytes.
    peak: int
    auc: float
    workers: int


@dataclass
class Results:
    """The runs on one table, by program."""

    title: str
    runs: dict[str, list[Run]] = field(default_factory=dict)
    #: Why a program could not run.
    failed: dict[str, str] = field(default_factory=dict)
    #: How long the bytes that the host tier scans take to reach the GPU.
    floor_seconds: float | None = None

    def median(self, program: str, figure: str) -> float:
        return median(getattr(run, figure) for run in self.runs[program])


def print_table(results: Results, targets: Sequence[Target]) -> bool:
    """Print the figures and the verdicts, and return whether every target is met."""
    print(f"\n### {results.title}\n")
    print("| program | workers | seconds, each run | peak, MiB | AUC |\n|---|---|---|---|---|")
    for program, runs in results.runs.items():
        seconds = ", ".join(f"{run.seconds:.1f}" for run in runs)
        peak = results.median(program, "peak") / MIB
        auc = results.median(program, "auc")
        print(f"| {program} | {runs[0].workers} | {seconds} | {peak:,.0f} | {auc:.4f} |")

    print()
    for program, reason in results.failed.items():
        print(f"- Could not run {program}: {reason}")
    if results.floor_seconds is not None:
        print(f"- The floor of the host tier, from the measured bandwidth: {results.floor_seconds:.1f} s")

    verdicts = [_check_target(results, target) for target in targets]
    if XGBOOST in results.runs:
        verdicts += [_check_auc(results, program) for program in results.runs if program.startswith(OURS)]
    return all(verdicts)


def _check_auc(results: Results, program: str) -> bool:
    """Print and return whether the program's AUC is close to xgboost.dask's."""
    difference = results.median(program, "auc") - results.median(XGBOOST, "auc")
    met = abs(difference) <= AUC_TOLERANCE
    print(f"- AUC, {program} less {XGBOOST}: {difference:+.4f}, {'met' if met else 'MISSED'}", flush=True)
    return met


def _check_target(results: Results, target: Target) -> bool:
    """Print and return whether the target is met, by the median ratio between runs of the same repeat."""
    pairs = zip(results.runs.get(target.program, ()), results.runs.get(target.peer, ()), strict=False)
    ratios = [getattr(ours, target.figure) / getattr(theirs, target.figure) for ours, theirs in pairs]
    met = bool(ratios) and median(ratios) <= target.max_ratio
    measured = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})" if ratios else "not measured"
    verdict = "met" if met else "MISSED"
    print(f"- {target.figure}, {target.program} over {target.peer}: {measured}, target {target.max_ratio}, {verdict}")
    return met


def save(all_results: Sequence[Results], folder: Path) -> None:
    (folder / "speed.json").write_text(json.dumps([asdict(results) for results in all_results], indent=1))
    if find_spec("matplotlib"):
        draw_chart(all_results, folder / "speed.svg")


def draw_chart(all_results: Sequence[Results], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure((9, 1.9 * len(all_results)), layout="constrained")
    rows = figure.subplots(len(all_results), 2, sharey="row", squeeze=False, width_ratios=(4, 3))
    for results, row in zip(all_results, rows, strict=True):
        # A horizontal bar chart starts at the bottom, so the reversed order puts daskgbm at the top.
        programs = sorted(results.runs, key=lambda program: (not program.startswith(OURS), program))[::-1]
        colours = ["#1f6feb" if program.startswith(OURS) else "#9aa4af" for program in programs]
        for axes, (name, unit, label) in zip(row, _PANELS, strict=True):
            bars = axes.barh(programs, [results.median(program, name) / unit for program in programs], color=colours)
            axes.bar_label(bars, fmt=label, padding=3)
            axes.margins(x=0.2)
            axes.set_xticks([])
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        row[0].set_title(results.title, loc="left", fontsize=10, fontweight="bold")
        row[1].set_title("peak memory", loc="left", fontsize=10)

    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "daskgbm"}):
        figure.savefig(path, metadata={"Date": None})
