"""Train a table several times the size of a memory cap, and a tenth of it. Exits with 1 if a target is missed."""

import argparse
import json
import sys
from pathlib import Path

import tables
from measure import Outcome, measure

MIB = 2**20
ROUNDS = 3


def train(data: Path, options: argparse.Namespace) -> tuple[Outcome, int]:
    """The measurements, and the predicted peak of the worker."""
    run = options.folder / "run"
    command = [sys.executable, "-m", "daskgbm", "train", data, "--label", "label", "--out", run, "--overwrite"]
    command += ["--rounds", ROUNDS, "-p", "objective=binary:logistic", "--device", "cpu", "--tier", "disk"]
    command += ["--memory-limit", options.memory_limit * MIB, "--scratch", options.folder]
    tables.evict(data)
    outcome = measure(command, options.folder / "log", cap=options.cap * MIB or None)
    if outcome.status != 0:
        raise SystemExit(outcome.output)
    return outcome, json.loads((run / "run.json").read_text())["plan"]["workers"][0]["ram_bytes"]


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
    met, runs = True, []
    for rows in (options.rows // 10, options.rows):
        data = tables.written_numbers(options.folder, rows, 200)
        outcome, predicted = train(data, options)
        peak = outcome.largest_process
        figures = f"{outcome.seconds:.0f} | {peak // MIB} | {predicted // MIB} | {outcome.kills}"
        print(f"| daskgbm | {rows:,} | trained | {figures} |", flush=True)
        met &= abs(predicted - peak) <= 0.25 * peak and peak <= options.memory_limit * MIB and not outcome.kills
        runs.append(outcome)
    if options.peer_seconds:
        tables.evict(data)
        peer = [sys.executable, Path(__file__).parent / "peers/xgboost_dask.py", data, options.folder / "peer.ubj"]
        peer += ["--rounds", ROUNDS, "--depth", 6]
        outcome = measure(peer, options.folder / "log", cap=options.cap * MIB or None, timeout=options.peer_seconds)
        verdict = {0: "trained", None: "stopped unfinished"}.get(outcome.status, "failed")
        figures = f"{outcome.seconds:.0f} | {outcome.largest_process // MIB} | | {outcome.kills}"
        print(f"| xgboost.dask | {options.rows:,} | {verdict} | {figures} |")

    small, large = runs
    growth = (large.largest_process - small.largest_process) / (0.9 * options.rows)
    ratio = large.seconds / small.seconds
    print(f"\nTen times the rows took {ratio:.1f} times as long, and {growth:.0f} B more for each further row.")
    return 0 if met and ratio <= 13 and growth <= 60 else 1


if __name__ == "__main__":
    sys.exit(main())
