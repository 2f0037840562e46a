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

ROWS = 200_000
WIDTH = 30
ROUNDS = 100
HANG_SECONDS = 600
#: By design, daskgbm gives up after five failures in a row without progress, so a run gets fewer kills than that.
KILLS_PER_RUN = 4
#: The share of the kills that hit the whole job, and not one worker.
WHOLE_JOB_SHARE = 0.15
TOLERANCE = 1e-5


@dataclass
class Totals:
    """What has happened in all runs so far."""

    kills: Counter[str] = field(default_factory=Counter)
    #: The seconds from each worker's death to the driver's retry, including the wait for a replacement.
    recovery_seconds: list[float] = field(default_factory=list)


class Job:
    """A ``daskgbm train`` command that runs in a process group of its own."""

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
        #: Each line, with the time at which it arrived.
        self.stderr_lines: list[tuple[float, str]] = []
        threading.Thread(target=self._read_stderr, daemon=True).start()

    def _read_stderr(self) -> None:
        for line in self.process.stderr:
            self.stderr_lines.append((time.monotonic(), line))

    def find_workers(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [child for child in self.process.children() if "spawn_main" in " ".join(child.cmdline())]
        return []


def run_with_kills(data: Path, out: Path, scratch: Path, rng: random.Random, totals: Totals) -> list[str]:
    """Train while killing processes, and start the job again if it was killed. Return what went wrong."""
    tier = rng.choice(["memory", "disk"])
    job = Job(data, out, scratch, tier)
    deaths: list[float] = []
    for _ in range(KILLS_PER_RUN):
        time.sleep(rng.uniform(0.5, 9))
        if job.process.poll() is not None:
            break
        if rng.random() < WHOLE_JOB_SHARE:
            os.killpg(job.process.pid, signal.SIGKILL)
            job.process.wait()
            totals.kills["the whole job"] += 1
            job = Job(data, out, scratch, tier)
            deaths = []
        elif workers := job.find_workers():
            with suppress(psutil.NoSuchProcess):
                rng.choice(workers).kill()
                totals.kills["a worker"] += 1
                deaths.append(time.monotonic())

    try:
        status = job.process.wait(HANG_SECONDS)
    except psutil.TimeoutExpired:
        os.killpg(job.process.pid, signal.SIGKILL)
        status = "a hang"

    for moment, line in job.stderr_lines:
        if "Continuing after" in line and (before := [death for death in deaths if death < moment]):
            totals.recovery_seconds.append(moment - before[-1])
    return [] if status == 0 else [f"status {status}: {''.join(line for _, line in job.stderr_lines)}"]


def find_differences(out: Path, expected: Path, rows: np.ndarray) -> list[str]:
    """Return the ways in which the run in ``out`` differs from the undisturbed run."""
    record, expected_record = (json.loads((run / "run.json").read_text()) for run in (out, expected))
    wrong = [key for key in ("status", "rows", "rounds") if record[key] != expected_record[key]]

    histories = [run["history"]["valid"]["logloss"] for run in (record, expected_record)]
    if len(histories[0]) != ROUNDS or not np.allclose(*histories, rtol=0, atol=TOLERANCE):
        wrong.append("history")

    predictions = (xgboost.Booster(model_file=run / "model.ubj").inplace_predict(rows) for run in (out, expected))
    if not np.allclose(*predictions, rtol=0, atol=TOLERANCE):
        wrong.append("predictions")
    return wrong


def find_leftovers(scratch: Path) -> list[str]:
    """Return the processes and the scratch files that a job has left behind."""
    time.sleep(1)
    processes = [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("TMPDIR") == str(scratch)
    ]
    return [f"left behind: {leftover}" for leftover in (*processes, *scratch.iterdir())]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the runs")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    data = tables.write_numbers(options.folder, ROWS, WIDTH)
    root = options.folder.resolve() / f"chaos-{os.getpid()}"
    scratch = root / "scratch"
    scratch.mkdir(parents=True)
    if Job(data, root / "undisturbed", scratch, "memory").process.wait():
        raise SystemExit("The undisturbed run failed.")

    rng = random.Random(options.seed)
    totals = Totals()
    runs = failures = 0
    rows = np.random.default_rng(0).standard_normal((10_000, WIDTH), np.float32)
    while totals.kills.total() < options.kills:
        runs += 1
        out = root / f"run-{runs}"
        problems = run_with_kills(data, out, scratch, rng, totals) or find_differences(out, root / "undisturbed", rows)
        problems += find_leftovers(scratch)
        failures += bool(problems)
        print(f"run {runs}, {totals.kills.total()} kills so far: {problems or 'right'}", flush=True)

    print(f"\n{runs} runs, kills of {dict(totals.kills)}, {failures} wrong.")
    median = statistics.median(totals.recovery_seconds)
    longest = max(totals.recovery_seconds)
    print(f"From a worker's death to the next attempt: median {median:.1f} s, at most {longest:.1f} s.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
