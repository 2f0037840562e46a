"""Kill workers, and now and then the whole job, at seeded random moments. Exits with 1 on any wrong outcome."""

import argparse
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import tables
import xgboost

ROWS, WIDTH, ROUNDS = 200_000, 30, 100
HANG_SECONDS = 600
#: A run is given up, by design, after five losses in a row with no progress.
KILLS_A_RUN = 4


@dataclass
class Tally:
    kills: Counter[str] = field(default_factory=Counter)
    #: Seconds from a worker's death until the driver went on, the wait for its replacement included.
    recoveries: list[float] = field(default_factory=list)


class Job:
    def __init__(self, data: Path, out: Path, scratch: Path, tier: str) -> None:
        command = [sys.executable, "-m", "daskgbm", "train", data, "--label", "label", "--valid", data, "--out", out]
        command += ["--rounds", ROUNDS, "--workers", 3, "--device", "cpu", "--tier", tier, "--checkpoint-every", 10]
        command += ["-p", "objective=binary:logistic"]
        self.process = psutil.Popen(
            list(map(str, command)),
            env=os.environ | {"TMPDIR": str(scratch)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.said: list[tuple[float, str]] = []
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for line in self.process.stderr:
            self.said.append((time.monotonic(), line))

    def workers(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [child for child in self.process.children() if "spawn_main" in " ".join(child.cmdline())]
        return []


def disturbed_run(data: Path, out: Path, scratch: Path, chance: random.Random, tally: Tally) -> list[str]:
    """Returns what went wrong."""
    tier = chance.choice(["memory", "disk"])
    job, deaths = Job(data, out, scratch, tier), []
    for _ in range(KILLS_A_RUN):
        time.sleep(chance.uniform(0.5, 9))
        if job.process.poll() is not None:
            break
        if chance.random() < 0.15:
            os.killpg(job.process.pid, signal.SIGKILL)
            job.process.wait()
            tally.kills["the whole job"] += 1
            job, deaths = Job(data, out, scratch, tier), []
        elif workers := job.workers():
            with suppress(psutil.NoSuchProcess):
                chance.choice(workers).kill()
                tally.kills["a worker"] += 1
                deaths.append(time.monotonic())
    try:
        status = job.process.wait(HANG_SECONDS)
    except psutil.TimeoutExpired:
        os.killpg(job.process.pid, signal.SIGKILL)
        status = "a hang"
    for moment, line in job.said:
        if "Going on" in line and (before := [death for death in deaths if death < moment]):
            tally.recoveries.append(moment - before[-1])
    return [] if status == 0 else [f"status {status}: {''.join(line for _, line in job.said)}"]


def differences(out: Path, expected: Path, rows: np.ndarray) -> list[str]:
    found, wanted = (json.loads((run / "run.json").read_text()) for run in (out, expected))
    wrong = [key for key in ("status", "rows", "rounds") if found[key] != wanted[key]]
    histories = [record["history"]["valid"]["logloss"] for record in (found, wanted)]
    if len(histories[0]) != ROUNDS or not np.allclose(*histories, rtol=0, atol=1e-5):
        wrong.append("history")
    predictions = (xgboost.Booster(model_file=run / "model.ubj").inplace_predict(rows) for run in (out, expected))
    return wrong + ["predictions"] * (not np.allclose(*predictions, rtol=0, atol=1e-5))


def leftovers(scratch: Path) -> list[str]:
    time.sleep(1)
    processes = (p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("TMPDIR") == str(scratch))
    return [f"left behind: {thing}" for thing in (*processes, *scratch.iterdir())]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the runs")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    data = tables.written_numbers(options.folder, ROWS, WIDTH)
    root = options.folder.resolve() / f"chaos-{os.getpid()}"
    (scratch := root / "scratch").mkdir(parents=True)
    if Job(data, root / "undisturbed", scratch, "memory").process.wait():
        raise SystemExit("The undisturbed run failed.")

    chance, tally, runs, failures = random.Random(options.seed), Tally(), 0, 0
    rows = np.random.default_rng(0).standard_normal((10_000, WIDTH), np.float32)
    while tally.kills.total() < options.kills:
        out = root / f"run-{(runs := runs + 1)}"
        problems = disturbed_run(data, out, scratch, chance, tally) or differences(out, root / "undisturbed", rows)
        problems += leftovers(scratch)
        failures += bool(problems)
        print(f"run {runs}, {tally.kills.total()} kills so far: {problems or 'right'}", flush=True)
    print(f"\n{runs} runs, kills of {dict(tally.kills)}, {failures} wrong.")
    median, longest = statistics.median(tally.recoveries), max(tally.recoveries)
    print(f"From a worker's death to the next attempt: median {median:.1f} s, at most {longest:.1f} s.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
