"""Train a 96M x 420 one-hot table, 161 GB as float32, under a cap of a hundredth of that.

The exact tiers are tried first. Exits with 1 if no tier trains, a process is killed, or the worker passes its plan.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

import tables
import xgboost
from measure import MIB, measure
from sklearn.metrics import roc_auc_score

MAX_EXCESS = 0.05


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the pages: about 20 GB")
    parser.add_argument("--rows", type=int, default=96_000_000)
    parser.add_argument("--cap", type=int, default=1536, help="MiB for the whole process tree")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()

    data = tables.write_table(options.folder, "one-hot", tables.make_one_hot, options.rows)
    out = options.folder / "out"
    command = [sys.executable, "-m", "daskgbm", "train", data, "--label", "label", "--out", out, "--device", "cpu"]
    command += ["--rounds", options.rounds, "-p", "objective=binary:logistic", "--scratch", options.folder]

    for tier in ("auto", "sampled"):
        shutil.rmtree(out, ignore_errors=True)
        tables.evict_from_page_cache(data)
        outcome = measure([*command, "--tier", tier], options.folder / "log", cap=options.cap * MIB)
        print(f"--tier {tier}: exit status {outcome.status} after {outcome.seconds:.0f} s")
        if outcome.status == 0:
            break
        print(outcome.output, flush=True)
    else:
        return 1

    run = json.loads((out / "run.json").read_text())
    (worker,) = run["plan"]["workers"]
    held_out = tables.make_held_out(tables.make_one_hot).to_pandas()
    labels = held_out.pop("label")
    auc = roc_auc_score(labels, xgboost.Booster(model_file=out / "model.ubj").inplace_predict(held_out))
    print(*run["plan"]["notes"], f"Seconds: {run['seconds']}. AUC: {auc:.4f}.", sep="\n")
    print(
        f"The worker peaked at {outcome.child_peak_bytes // MIB} MiB, where {worker['ram_bytes'] // MIB} MiB was "
        f"planned. All processes peaked at {outcome.tree_peak_bytes // MIB} MiB, and {outcome.oom_kills} were killed."
    )
    return int(outcome.oom_kills > 0 or outcome.child_peak_bytes > (1 + MAX_EXCESS) * worker["ram_bytes"])


if __name__ == "__main__":
    sys.exit(main())
