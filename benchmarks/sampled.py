"""The sampled tier beside the exact ones: speed under a cap, accuracy, and a narrow table. Exits with 1 on a miss."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import tables
from measure import Outcome, measure

MIB = 2**20


@dataclass(frozen=True)
class Course:
    outcome: Outcome
    #: What timed_training.py printed.
    news: list[dict]

    @property
    def plan(self) -> dict:
        return next(one["plan"] for one in self.news if "plan" in one)

    @property
    def rounds(self) -> list[dict]:
        return [one for one in self.news if "round" in one]

    def per_round(self, figure: str) -> float:
        """From the last row that was taken in. The sampled tier's draws and passes are all part of it."""
        ready = [one for one in self.news if "advanced" in one][-1]
        return (self.rounds[-1][figure] - ready[figure]) / len(self.rounds)

    def row(self, name: str) -> str:
        plan, last, peak = self.plan, self.rounds[-1], self.outcome.largest_process
        read = next(tier["read_bytes_per_tree"] for tier in plan["tiers"] if tier["tier"] == plan["tier"])
        figures = (
            *(name, plan["resample_fraction"] or "", last["round"], f"{last['seconds']:.0f}"),
            *(f"{self.per_round('seconds'):.2f}", f"{self.per_round('read') / MIB:,.0f} ({read / MIB:,.0f})"),
            *(f"{peak // MIB} ({plan['workers'][0]['ram_bytes'] // MIB})", f"{last['auc']:.4f}"),
        )
        return f"| {' | '.join(map(str, figures))} |"


def train(folder: Path, rows: int, width: int, *, cap: int = 0, seconds: int = 7200, files: int = 0, **flags) -> Course:
    data, valid = tables.written_numbers(folder, rows, width), folder / f"valid-{width}.parquet"
    pq.write_table(tables.held_out(partial(tables.numbers, width=width)), valid)
    paths = sorted(data.iterdir())[:files] or [data]
    command = [sys.executable, Path(__file__).parent / "timed_training.py", folder, *paths, "--valid", valid]
    command += [word for name, value in flags.items() for word in (f"--{name}", value)]
    if cap:
        tables.evict(data)
    outcome = measure(command, folder / "log", cap=cap * MIB or None, timeout=seconds)
    return Course(outcome, [json.loads(line) for line in outcome.output.splitlines() if line.startswith("{")])


def show(title: str, courses: Mapping[str, Course]) -> None:
    headings = "run | fraction | rounds | seconds | s a round | MiB read a tree (plan) | peak MiB (plan) | AUC"
    print(f"\n### {title}\n\n| {headings} |\n{'|---' * 8}|")
    for name, course in courses.items():
        if course.outcome.status or course.outcome.kills or not course.rounds:
            raise SystemExit(f"{name} failed, or was killed for memory:\n{course.outcome.output[-3000:]}")
        print(course.row(name), flush=True)


def speed(options: argparse.Namespace) -> bool:
    wide = partial(train, options.folder, 8_000_000, 200)
    sampled = wide(cap=options.cap, tier="sampled")
    disk = wide(cap=options.cap, tier="disk", seconds=options.disk_seconds)
    courses = {"sampled, capped": sampled, "disk, capped": disk, "memory, no cap": wide(tier="memory")}
    show("8M x 200, depth 6", courses)
    faster, fewer = (disk.per_round(figure) / sampled.per_round(figure) for figure in ("seconds", "read"))
    print(f"\n{faster:.1f} times the disk tier's rounds a second, and {fewer:.0f} times fewer bytes for each tree.")
    draw(courses, options.folder / "tiers.svg")
    return faster >= 5 and fewer >= 10


def accuracy(options: argparse.Namespace) -> bool:
    deep = partial(train, options.folder, 4_000_000, 50, rounds=200, depth=8, eta=options.eta)
    courses = {"sampled": deep(tier="sampled", fraction=0.2), "exact": deep(), "one fixed fifth": deep(files=8)}
    show(f"4M x 50, depth 8, eta {options.eta}", courses)
    sampled, exact, fixed = (course.rounds[-1]["auc"] for course in courses.values())
    way = (sampled - fixed) / (exact - fixed)
    print(f"\n{sampled - exact:+.4f} from exact training, and {way:.0%} of the way to it from the fixed sample.")
    return exact - sampled <= 0.003 and way >= 2 / 3


def narrow(options: argparse.Namespace) -> bool:
    long = partial(train, options.folder, 60_000_000, 10, cap=options.cap, rounds=20)
    show("60M x 10, depth 6", {"sampled, capped": long(tier="sampled")})
    _, refused, reason = long().outcome.output.rpartition("Cannot fit:")
    print(f"\nThe exact tiers: {refused}{reason}" if refused else "\nThe exact tiers did not refuse it.")
    return bool(refused)


def draw(courses: Mapping[str, Course], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure((8, 3.6), layout="constrained")
    axes = figure.subplots()
    for (name, course), colour in zip(courses.items(), ("#1f6feb", "#d1242f", "#6e7781"), strict=True):
        curve: Sequence[list[float]] = [[one[figure] for one in course.rounds] for figure in ("seconds", "auc")]
        axes.plot(*curve, ".-", color=colour, markersize=4, label=f"{name}: {len(course.rounds)} rounds")
    axes.set(xlabel="seconds from the start", ylabel="held-out AUC", xlim=0)
    axes.set_title("Time to accuracy: 8M x 200 float32, depth 6", loc="left", fontsize=10, fontweight="bold")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "daskgbm"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> int:
    parts = {part.__name__: part for part in (speed, accuracy, narrow)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the caches: about 15 GB")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--cap", type=int, default=1536, help="MiB for the whole process tree")
    parser.add_argument("--disk-seconds", type=int, default=7200, help="after which the disk tier is stopped")
    parser.add_argument("--eta", type=float, default=0.1, help="for the accuracy part")
    options = parser.parse_args()
    verdicts = [parts[name](options) for name in options.only]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
