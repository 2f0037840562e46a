"""Compare time and memory with xgboost.dask, lightgbm.dask and a hand-written loop. Exits with 1 on a missed target."""

import argparse
import json
import re
import shutil
import sys
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import report
import tables
import workloads
from dask.system import cpu_count
from measure import Outcome, measure
from workloads import GOSS, HOST, LIGHTGBM, LOOP, XGBOOST, Workload

#: The time for the whole comparison.
_GPU_SECONDS = 540
_CPU_SECONDS = 86_400
#: A peer's worker counts are tried on one in this many rows.
_TRIAL_DIVISOR = 8


class Comparison:
    """Runs every program on one table, and collects the results."""

    def __init__(self, workload: Workload, options: argparse.Namespace, deadline: float) -> None:
        self._workload = workload
        self._options = options
        self._deadline = deadline
        self._rows = int(workload.rows * options.scale)
        self._out = options.folder / "out"
        #: The share of the matrix that the host tier keeps in host memory. The hand-written loop gets the same share.
        self._host_share: float | None = None
        self.results = report.Results(f"{self._rows / 1e6:g}M {workload.title}")

    def run(self) -> None:
        workload = self._workload
        programs = (*workload.programs_with_targets, *workload.other_programs)
        if LIGHTGBM in programs and not find_spec("lightgbm"):
            self.results.failed[LIGHTGBM] = "LightGBM is not installed"
        workers = {
            program: self._choose_worker_count(program) for program in programs if program not in self.results.failed
        }

        for repeat in range(self._options.repeats):
            # The programs take turns, so that a slow period of the machine affects all of them alike.
            for program in programs if repeat == 0 else workload.programs_with_targets:
                if program not in self.results.failed:
                    self._record(program, workers[program])

    def _choose_worker_count(self, program: str) -> int:
        """Return the number of workers with which the program is fastest on a part of the table."""
        if program not in (XGBOOST, LIGHTGBM) or self._options.device == "cuda":
            return 1
        worker_counts = sorted({1, min(2, cpu_count()), max(1, cpu_count() // 4)})
        trials = {workers: self._measure(program, workers, self._rows // _TRIAL_DIVISOR) for workers in worker_counts}
        return min(worker_counts, key=lambda workers: (trials[workers].status != 0, trials[workers].seconds))

    def _measure(self, program: str, workers: int, rows: int) -> Outcome:
        options = self._options
        workload = self._workload
        data = tables.write_table(options.folder, workload.name, workload.make, rows)
        for path in data.iterdir():  # Every program finds the files in the page cache.
            path.read_bytes()
        shutil.rmtree(self._out, ignore_errors=True)
        self._out.mkdir()

        command = workloads.build_command(
            program, data, self._out, device=options.device, workers=workers, rounds=options.rounds, eta=workload.eta
        )
        if program == HOST:  # This limit leaves room for the per-row state, and little more.
            command += ["--device-memory-limit", 50 * rows + 2**28]
        elif program == LOOP and self._host_share is not None:
            command += ["--host-share", self._host_share]

        outcome = measure(command, options.folder / "log", timeout=max(0, self._deadline - time.monotonic()))
        print(f"{rows:,} rows, {program}, {workers} worker(s): {outcome.seconds:.1f} s", file=sys.stderr)
        return outcome

    def _record(self, program: str, workers: int) -> None:
        outcome = self._measure(program, workers, self._rows)
        if outcome.status != 0:
            errors = re.findall(r"^[\w.]*Error\b.*", outcome.output, re.MULTILINE) or [f"status {outcome.status}"]
            self.results.failed[program] = "out of time" if outcome.status is None else errors[-1][:200]
            return

        run = report.Run(outcome.seconds, outcome.tree_peak_bytes, self._compute_auc(program), workers)
        self.results.runs.setdefault(program, []).append(run)
        if program == HOST:
            self._record_host_tier_floor()

    def _record_host_tier_floor(self) -> None:
        """Record how long the bytes that the host tier scans need to reach the GPU. Each tree level is one scan."""
        plan = json.loads((self._out / "run.json").read_text())["plan"]
        self._host_share = int(re.findall(r"(\d+)% of the matrix", " ".join(plan["notes"]))[0]) / 100
        features = sum(column["role"] == "feature" for column in plan["columns"])
        scanned_bytes = self._host_share * self._rows * features * (workloads.DEPTH + 1) * self._options.rounds
        self.results.floor_seconds = scanned_bytes / _measure_host_to_device_bandwidth()

    def _compute_auc(self, program: str) -> float:
        """Return the held-out AUC of the model that the program has just written."""
        import xgboost
        from sklearn.metrics import roc_auc_score

        rows = tables.make_held_out(self._workload.make).to_pandas()
        rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude=["number", "bool"]), "category"))
        label = rows.pop("label")
        model = self._out / "model.ubj"
        if program not in (LIGHTGBM, GOSS):
            scores = xgboost.Booster(model_file=model).inplace_predict(rows, validate_features=False)
        else:
            import lightgbm

            scores = lightgbm.Booster(model_file=model).predict(rows)
        return float(roc_auc_score(label, scores))


def _measure_host_to_device_bandwidth() -> float:
    """Return the bytes per second that the GPU can read from pinned host memory."""
    import cupy
    import cupyx

    source = cupyx.zeros_pinned(2**28, "uint8")
    target = cupy.empty(2**28, "uint8")
    seconds = []
    for _ in range(5):
        start_time = time.perf_counter()
        target.set(source)
        cupy.cuda.runtime.deviceSynchronize()
        seconds.append(time.perf_counter() - start_time)
    return source.nbytes / min(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data, the caches and the chart: about 5 GB")
    parser.add_argument("--device", choices=list(workloads.WORKLOADS), default="cpu")
    parser.add_argument("--table", action="append", choices=[workload.name for workload in workloads.WORKLOADS["cpu"]])
    parser.add_argument("--repeats", type=int, help="of each program that has a target: 3, or 2 on a GPU")
    parser.add_argument("--rounds", type=int, default=workloads.ROUNDS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    options = parser.parse_args()
    is_gpu = options.device == "cuda"
    options.repeats = options.repeats or (2 if is_gpu else 3)
    options.folder.mkdir(parents=True, exist_ok=True)

    print(f"XGBoost {version('xgboost')}, Dask {version('dask')}, {cpu_count()} cores")
    deadline = time.monotonic() + (_GPU_SECONDS if is_gpu else _CPU_SECONDS)
    met = True
    all_results = []
    for workload in workloads.WORKLOADS[options.device]:
        if not options.table or workload.name in options.table:
            comparison = Comparison(workload, options, deadline)
            comparison.run()
            met &= report.print_table(comparison.results, workload.targets)
            all_results.append(comparison.results)
            report.save(all_results, options.folder)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
