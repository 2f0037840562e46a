"""Train a table several times the size of a memory cap, and a tenth of it. Exits with 1 if a target is missed."""

import argparse
import json
import sys
from pathlib import Path

import tables
from measure import MIB, Outcome, measure

ROUNDS = 3
FEATURES = 200

# The targets. The last two compare the whole table with a tenth of it.
MAX_PLAN_ERROR = 0.25
MAX_TIME_RATIO = 13
MAX_BYTES_PER_ROW = 60


def train(data: Path, options: argparse.Namespace) -> tuple[Outcome, int]:
    """Train in the disk tier. Return the measurements, and the worker's planned peak in bytes."""
    run = options.folder / "run"
    command = [sys.executable, "-m", "daskgbm", "train", data, "--label", "label", "--out", run, "--overwrite"]
    command += ["--rounds", ROUNDS, "-p", "objective=binary:logistic", "--device", "cpu", "--tier", "disk"]
    command += ["--memory-limit", options.memory_limit * MIB, "--scratch", options.folder]
    tables.evict_from_page_cache(data)
    outcome = measure(command, options.folder / "log", cap=options.cap * MIB or None)
    if outcome.status != 0:
        raise SystemExit(outcome.output)
    return outcome, json.loads((run / "run.json").read_text())["plan"]["workers"][0]["ram_bytes"]


def train_peer(data: Path, options: argparse.Namespace) -> Outcome:
    command = [sys.executable, Path(__file__).parent / "peers/xgboost_dask.py", data, options.folder / "peer.ubj"]
    command += ["--rounds", ROUNDS, "--depth", 6]
    tables.evict_from_page_cache(data)
    return measure(command, options.folder / "log", cap=options.cap * MIB or None, timeout=options.peer_seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the caches: about 9 GB")
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--cap", type=int, default=1536, help="MiB for the whole process tree; 0 for none")
    parser.add_argument("--memory-limit", type=int, default=1024, help="MiB for the worker")
    parser.add_argument("--peer-seconds", type=int, default=120, help="how long xgboost.dask may try; 0 skips it")
    options = parser.parse_args()

    print("| program | rows | outcome | seconds | worker's peak, MiB | predicted, MiB | killed for memory |")
    print("|---|---|---|---|---|---|---|")
    met = True
    outcomes = []
    for rows in (options.rows // 10, options.rows):
        data = tables.write_numbers(options.folder, rows, FEATURES)
        outcome, predicted = train(data, options)
        peak = outcome.process_peak_bytes
        figures = f"{outcome.seconds:.0f} | {peak // MIB} | {predicted // MIB} | {outcome.oom_kills}"
        print(f"| daskgbm | {rows:,} | trained | {figures} |", flush=True)
        met &= abs(predicted - peak) <= MAX_PLAN_ERROR * peak
        met &= peak <= options.memory_limit * MIB and not outcome.oom_kills
        outcomes.append(outcome)

    if options.peer_seconds:
        outcome = train_peer(data, options)
        verdict = outcome.describe_status(success="trained", timeout="stopped unfinished")
        figures = f"{outcome.seconds:.0f} | {outcome.process_peak_bytes // MIB} | | {outcome.oom_kills}"
        print(f"| xgboost.dask | {options.rows:,} | {verdict} | {figures} |")

    small, large = outcomes
    bytes_per_row = (large.process_peak_bytes - small.process_peak_bytes) / (0.9 * options.rows)
    time_ratio = large.seconds / small.seconds
    print(
        f"\nTen times the rows took {time_ratio:.1f} times as long, "
        f"and {bytes_per_row:.0f} B more for each further row."
    )
    return 0 if met and time_ratio <= MAX_TIME_RATIO and bytes_per_row <= MAX_BYTES_PER_ROW else 1


if __name__ == "__main__":
    sys.exit(main())
