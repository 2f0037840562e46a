"""Train a 16M x 420 one-hot table, 27 GB as float32, under a 2 GiB cap. Exits with 1 if daskgbm fails or is killed."""

import argparse
import json
import shutil
import sys
from pathlib import Path

import tables
import workloads
from measure import MIB, measure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the cache: about 4 GB")
    parser.add_argument("--cap", type=int, default=2048, help="MiB for the whole process tree; 0 for none")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer-seconds", type=int, default=60, help="how long lightgbm.dask may try")
    options = parser.parse_args()

    data = tables.write_table(options.folder, "one-hot", tables.make_one_hot, 16_000_000)
    out = options.folder / "out"
    ours = workloads.build_command(workloads.OURS, data, out, device="cpu", workers=1, rounds=options.rounds)
    ours += ["--tier", "auto", "-p", "max_depth=6"]
    peer = workloads.build_command(workloads.LIGHTGBM, data, out, device="cpu", workers=1, rounds=options.rounds)

    met = False
    for program, command, timeout in ((workloads.OURS, ours, 3600), (workloads.LIGHTGBM, peer, options.peer_seconds)):
        shutil.rmtree(out, ignore_errors=True)
        tables.evict_from_page_cache(data)
        outcome = measure(command, options.folder / "log", cap=options.cap * MIB or None, timeout=timeout)
        verdict = outcome.describe_status(success="trained", timeout="stopped unfinished")
        peak = f"peak {outcome.tree_peak_bytes // MIB} MiB, {outcome.oom_kills} killed for memory"
        print(f"{program}: {verdict} after {outcome.seconds:.0f} s, {peak}", flush=True)
        if program == workloads.OURS and outcome.status == 0:
            met = not outcome.oom_kills
            plan = json.loads((out / "run.json").read_text())["plan"]
            predicted = plan["workers"][0]["ram_bytes"] // MIB
            print(f"{plan['tier']} tier, worker {outcome.process_peak_bytes // MIB} MiB, predicted {predicted} MiB")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
