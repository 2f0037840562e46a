"""Train 16M x 420 one-hot, 27 GB as float32, under a 2 GiB cap. Exits with 1 unless daskgbm finishes unharmed."""

import argparse
import json
import shutil
import sys
from pathlib import Path

import contest
import tables
from measure import measure

MIB = 2**20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the cache: about 4 GB")
    parser.add_argument("--cap", type=int, default=2048, help="MiB for the whole process tree; 0 for none")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer-seconds", type=int, default=60, help="how long lightgbm.dask may try")
    options = parser.parse_args()
    data, out = tables.written(options.folder, "one-hot", tables.one_hot, 16_000_000), options.folder / "out"
    ours = [*contest.command(contest.OURS, data, out, "cpu", 1, options.rounds), "--tier", "auto", "-p", "max_depth=6"]
    peer = contest.command(contest.LIGHTGBM, data, out, "cpu", 1, options.rounds)

    met = False
    for program, command, timeout in ((contest.OURS, ours, 3600), (contest.LIGHTGBM, peer, options.peer_seconds)):
        shutil.rmtree(out, ignore_errors=True)
        tables.evict(data)
        outcome = measure(command, options.folder / "log", cap=options.cap * MIB or None, timeout=timeout)
        verdict = {0: "trained", None: "stopped unfinished"}.get(outcome.status, "failed")
        peak = f"peak {outcome.whole_tree // MIB} MiB, {outcome.kills} killed for memory"
        print(f"{program}: {verdict} after {outcome.seconds:.0f} s, {peak}", flush=True)
        if program == contest.OURS and outcome.status == 0:
            met, plan = not outcome.kills, json.loads((out / "run.json").read_text())["plan"]
            predicted = plan["workers"][0]["ram_bytes"] // MIB
            print(f"{plan['tier']} tier, worker {outcome.largest_process // MIB} MiB, predicted {predicted} MiB")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
