"""Compare the sampled tier with the exact tiers: speed under a memory cap, accuracy, and a long narrow table.

Exits with 1 if a target is missed.
"""

import argparse
import json
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq
import report
import tables
from compare import Comparison
from measure import MIB, Outcome, measure
from workloads import FIXED_SAMPLE, GOSS, OURS, SAMPLED, SUBSAMPLE, Target, Workload

# The targets for speed, against the disk tier.
MIN_SPEEDUP = 5
MIN_READ_REDUCTION = 10
# The targets under the cap, against exact training with no cap: the seconds of a round, and the AUC lost.
MAX_CAPPED_ROUND_RATIO = 0.6
MAX_CAPPED_AUC_LOSS = 0.002
# The targets for accuracy: the AUC lost against exact training, and the share won back of a fixed sample's loss.
MAX_AUC_LOSS = 0.001
MIN_RECOVERED_SHARE = 2 / 3
#: The table on which the sampled tier is compared with exact training, and with other ways to sample rows.
ACCURACY_WORKLOAD = Workload(
    "numbers50",
    "x 50 float32, 200 rounds of depth 8 with eta 0.1",
    tables.make_numbers,
    4_000_000,
    (Target(SAMPLED, "seconds", OURS, 0.45),),
    (FIXED_SAMPLE, SUBSAMPLE, GOSS),
    eta=0.1,
)


@dataclass(frozen=True)
class TimedRun:
    """One run of timed_training.py."""

    outcome: Outcome
    #: The lines of JSON that the script printed.
    events: list[dict]

    @property
    def plan(self) -> dict:
        return next(event["plan"] for event in self.events if "plan" in event)

    @property
    def rounds(self) -> list[dict]:
        return [event for event in self.events if "round" in event]

    def mean_per_round(self, figure: str) -> float:
        """Return the ``"seconds"`` or the bytes ``"read"`` per round, counted from the moment the last row was loaded.

        The figure therefore includes all of the sampled tier's draws and passes over the data.
        """
        last_load = [event for event in self.events if "advanced" in event][-1]
        return (self.rounds[-1][figure] - last_load[figure]) / len(self.rounds)

    def format_row(self, name: str) -> str:
        plan = self.plan
        last_round = self.rounds[-1]
        planned_read = next(tier["read_bytes_per_tree"] for tier in plan["tiers"] if tier["tier"] == plan["tier"])
        cells = (
            name,
            plan["resample_fraction"] or "",
            last_round["round"],
            f"{last_round['seconds']:.0f}",
            f"{self.mean_per_round('seconds'):.2f}",
            f"{self.mean_per_round('read') / MIB:,.0f} ({planned_read / MIB:,.0f})",
            f"{self.outcome.process_peak_bytes // MIB} ({plan['workers'][0]['ram_bytes'] // MIB})",
            f"{last_round['auc']:.4f}",
        )
        return f"| {' | '.join(map(str, cells))} |"


def train(folder: Path, rows: int, width: int, *, cap: int = 0, seconds: int = 7200, **flags: object) -> TimedRun:
    """Run timed_training.py with ``flags``. ``cap`` is in MiB."""
    data = tables.write_numbers(folder, rows, width)
    valid = folder / f"valid-{width}.parquet"
    pq.write_table(tables.make_held_out(partial(tables.make_numbers, width=width)), valid)

    command = [sys.executable, Path(__file__).parent / "timed_training.py", folder, data, "--valid", valid]
    for name, value in flags.items():
        command += [f"--{name}", value]

    if cap:
        tables.evict_from_page_cache(data)
    outcome = measure(command, folder / "log", cap=cap * MIB or None, timeout=seconds)
    return TimedRun(outcome, [json.loads(line) for line in outcome.output.splitlines() if line.startswith("{")])


def print_table(title: str, runs: Mapping[str, TimedRun]) -> None:
    headings = "run | fraction | rounds | seconds | s a round | MiB read a tree (plan) | peak MiB (plan) | AUC"
    print(f"\n### {title}\n\n| {headings} |\n{'|---' * 8}|")
    for name, run in runs.items():
        if run.outcome.status or run.outcome.oom_kills or not run.rounds:
            raise SystemExit(f"{name} failed, or ran out of memory:\n{run.outcome.output[-3000:]}")
        print(run.format_row(name), flush=True)


def check_speed(options: argparse.Namespace) -> bool:
    train_wide = partial(train, options.folder, 8_000_000, 200)
    runs = {}
    round_ratios = []
    for repeat in range(1, options.repeats + 1):
        sampled = runs[f"sampled, capped, run {repeat}"] = train_wide(cap=options.cap, tier="sampled")
        exact = runs[f"memory, no cap, run {repeat}"] = train_wide(tier="memory")
        round_ratios.append(sampled.mean_per_round("seconds") / exact.mean_per_round("seconds"))
    disk = runs["disk, capped"] = train_wide(cap=options.cap, tier="disk", seconds=options.disk_seconds)
    print_table("8M x 200, depth 6", runs)

    auc_loss = exact.rounds[-1]["auc"] - sampled.rounds[-1]["auc"]
    speedup = disk.mean_per_round("seconds") / sampled.mean_per_round("seconds")
    reduction = disk.mean_per_round("read") / sampled.mean_per_round("read")
    print(f"\nA round takes {median(round_ratios):.2f} of exact training's time, for {auc_loss:.4f} of AUC.")
    print(f"{speedup:.1f} times the disk tier's rounds a second, and {reduction:.0f} times fewer bytes for each tree.")
    draw_chart(
        {"sampled, capped": sampled, "disk, capped": disk, "memory, no cap": exact}, options.folder / "tiers.svg"
    )

    beats_exact = median(round_ratios) <= MAX_CAPPED_ROUND_RATIO and auc_loss <= MAX_CAPPED_AUC_LOSS
    return beats_exact and speedup >= MIN_SPEEDUP and reduction >= MIN_READ_REDUCTION


def check_accuracy(options: argparse.Namespace) -> bool:
    settings = argparse.Namespace(folder=options.folder, repeats=options.repeats, device="cpu", rounds=200, scale=1)
    comparison = Comparison(ACCURACY_WORKLOAD, settings, deadline=math.inf)
    comparison.run()
    is_fast = report.print_table(comparison.results, ACCURACY_WORKLOAD.targets)

    sampled, exact, fixed = (comparison.results.median(program, "auc") for program in (SAMPLED, OURS, FIXED_SAMPLE))
    recovered = (sampled - fixed) / (exact - fixed)
    print(f"\n{sampled - exact:+.4f} from exact training, and {recovered:.0%} of the way to it from the fixed sample.")
    return is_fast and exact - sampled <= MAX_AUC_LOSS and recovered >= MIN_RECOVERED_SHARE


def check_narrow_table(options: argparse.Namespace) -> bool:
    """Return whether the exact tiers refuse a table that the sampled tier can train under the same cap."""
    train_long = partial(train, options.folder, 60_000_000, 10, cap=options.cap, rounds=20)
    print_table("60M x 10, depth 6", {"sampled, capped": train_long(tier="sampled")})

    _, refusal, reason = train_long().outcome.output.rpartition("Cannot fit:")
    print(f"\nThe exact tiers: {refusal}{reason}" if refusal else "\nThe exact tiers did not refuse it.")
    return bool(refusal)


def draw_chart(runs: Mapping[str, TimedRun], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure((8, 3.6), layout="constrained")
    axes = figure.subplots()
    for (name, run), colour in zip(runs.items(), ("#1f6feb", "#d1242f", "#6e7781"), strict=True):
        seconds = [event["seconds"] for event in run.rounds]
        aucs = [event["auc"] for event in run.rounds]
        axes.plot(seconds, aucs, ".-", color=colour, markersize=4, label=f"{name}: {len(run.rounds)} rounds")
    axes.set(xlabel="seconds from the start", ylabel="held-out AUC", xlim=0)
    axes.set_title("Time to accuracy: 8M x 200 float32, depth 6", loc="left", fontsize=10, fontweight="bold")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "daskgbm"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> int:
    parts = {"speed": check_speed, "accuracy": check_accuracy, "narrow": check_narrow_table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the caches: about 15 GB")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--cap", type=int, default=1536, help="MiB for the whole process tree")
    parser.add_argument("--disk-seconds", type=int, default=7200, help="after which the disk tier is stopped")
    parser.add_argument("--repeats", type=int, default=3, help="of each pair of sampled and exact training")
    options = parser.parse_args()
    verdicts = [parts[name](options) for name in options.only]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
