"""Time and memory beside xgboost.dask, lightgbm.dask and a hand-written loop. Exits with 1 if a target is missed."""

import argparse
import json
import re
import shutil
import sys
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import contest
import report
import tables
from contest import HOST, LIGHTGBM, LOOP, XGBOOST, Workload
from dask.system import cpu_count
from measure import Outcome, measure

_GPU_SECONDS = 540
#: The peers' worker layouts are tried on this share of the rows.
_TRIAL_SHARE = 8


class Bench:
    """The runs on one table."""

    def __init__(self, workload: Workload, options: argparse.Namespace, deadline: float) -> None:
        self._workload, self._options, self._deadline = workload, options, deadline
        self._rows = int(workload.rows * options.scale)
        self._out = options.folder / "out"
        self._host_share: float | None = None
        self.results = report.Results(f"{self._rows / 1e6:g}M {workload.title}")

    def run(self) -> None:
        workload = self._workload
        programs = (*workload.compared, *workload.others)
        if LIGHTGBM in programs and not find_spec("lightgbm"):
            self.results.failed[LIGHTGBM] = "LightGBM is not installed"
        workers = {program: self._best_layout(program) for program in programs if program not in self.results.failed}
        for repeat in range(self._options.repeats):
            # In turn, so that a slow spell of the machine falls on all alike.
            for program in (*workload.compared, *(workload.others if not repeat else ())):
                if program not in self.results.failed:
                    self._record(program, workers[program])

    def _best_layout(self, program: str) -> int:
        if program not in (XGBOOST, LIGHTGBM) or self._options.device == "cuda":
            return 1
        layouts = sorted({1, min(2, cpu_count()), max(1, cpu_count() // 4)})
        trials = {workers: self._measure(program, workers, self._rows // _TRIAL_SHARE) for workers in layouts}
        return min(layouts, key=lambda workers: (trials[workers].status != 0, trials[workers].seconds))

    def _measure(self, program: str, workers: int, rows: int) -> Outcome:
        options, workload = self._options, self._workload
        data = tables.written(options.folder, workload.name, workload.make, rows)
        for path in data.iterdir():  # Every program finds the files in the page cache.
            path.read_bytes()
        shutil.rmtree(self._out, ignore_errors=True)
        self._out.mkdir()
        command = contest.command(program, data, self._out, options.device, workers, options.rounds)
        if program == HOST:  # Room for the per-row state, and little more.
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
        run = report.Run(outcome.seconds, outcome.whole_tree, self._auc(program), workers)
        self.results.runs.setdefault(program, []).append(run)
        if program == HOST:
            plan = json.loads((self._out / "run.json").read_text())["plan"]
            self._host_share = int(re.findall(r"(\d+)% of the matrix", " ".join(plan["notes"]))[0]) / 100
            features = sum(column["role"] == "feature" for column in plan["columns"])
            scanned = self._host_share * self._rows * features * (contest.DEPTH + 1) * self._options.rounds
            self.results.floor_seconds = scanned / _host_to_device_bandwidth()

    def _auc(self, program: str) -> float:
        import xgboost
        from sklearn.metrics import roc_auc_score

        rows = tables.held_out(self._workload.make).to_pandas()
        rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude=["number", "bool"]), "category"))
        label, model = rows.pop("label"), self._out / "model.ubj"
        if program != LIGHTGBM:
            scores = xgboost.Booster(model_file=model).inplace_predict(rows, validate_features=False)
        else:
            import lightgbm

            scores = lightgbm.Booster(model_file=model).predict(rows)
        return float(roc_auc_score(label, scores))


def _host_to_device_bandwidth() -> float:
    """In bytes a second, from pinned memory."""
    import cupy
    import cupyx

    source, target, seconds = cupyx.zeros_pinned(2**28, "uint8"), cupy.empty(2**28, "uint8"), []
    for _ in range(5):
        began = time.perf_counter()
        target.set(source)
        cupy.cuda.runtime.deviceSynchronize()
        seconds.append(time.perf_counter() - began)
    return source.nbytes / min(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data, the caches and the chart: about 5 GB")
    parser.add_argument("--device", choices=list(contest.WORKLOADS), default="cpu")
    parser.add_argument("--table", action="append", choices=[workload.name for workload in contest.WORKLOADS["cpu"]])
    parser.add_argument("--repeats", type=int, help="of each program that has a target: 3, or 2 on a GPU")
    parser.add_argument("--rounds", type=int, default=contest.ROUNDS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    options = parser.parse_args()
    gpu = options.device == "cuda"
    options.repeats = options.repeats or (2 if gpu else 3)
    options.folder.mkdir(parents=True, exist_ok=True)

    print(f"XGBoost {version('xgboost')}, Dask {version('dask')}, {cpu_count()} cores")
    deadline, met, everything = time.monotonic() + (_GPU_SECONDS if gpu else 86_400), True, []
    for workload in contest.WORKLOADS[options.device]:
        if not options.table or workload.name in options.table:
            bench = Bench(workload, options, deadline)
            bench.run()
            met &= report.print_table(bench.results, workload.targets)
            everything.append(bench.results)
            report.save(everything, options.folder)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
