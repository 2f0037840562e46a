"""The jobs that `chaos` disturbs, and the checks that compare their output with that of an undisturbed job."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import tables
import xgboost
from chaos_job import TRIAL_DEPTHS
from distributed import Client

import daskgbm

ROWS = 30_000
WIDTH = 20
WORKERS = 3
ROUNDS = 100
CHECKPOINT_EVERY = 10
TOLERANCE = 1e-5
#: The rounds with which the content of a quantized dataset is checked.
_QUANTIZED_ROUNDS = 10
_CHECKPOINT = re.compile(r"checkpoints/round-\d+\.zip")


@dataclass(frozen=True)
class Scenario:
    """One kind of job."""

    name: str
    #: Takes the job's output folder, and returns the arguments of `chaos_job`.
    make_arguments: Callable[[Path], list[object]]
    #: Takes an output folder and that of the undisturbed job, and returns the ways in which they differ.
    find_differences: Callable[[Path, Path], list[str]]


def make_scenarios(folder: Path, client: Client) -> list[Scenario]:
    """Write the data, and return the scenarios. The ``client`` trains on the quantized datasets, to check them."""
    parquet = tables.write_numbers(folder, ROWS, WIDTH)
    csv = folder / f"{parquet.name}.csv"
    if not csv.exists():  # Another call of this benchmark may be reading the file.
        pyarrow.csv.write_csv(pq.read_table(parquet), folder / ".partial")
        (folder / ".partial").rename(csv)

    def train(data: Path, options: list[object], out: Path) -> list[object]:
        arguments = ["train", data, "--label", "label", "--valid", data, "--out", out, "--rounds", ROUNDS, *options]
        arguments += ["--workers", WORKERS, "--device", "cpu", "--checkpoint-every", CHECKPOINT_EVERY]
        return [*arguments, "-p", "objective=binary:logistic", "-p", f"max_depth={max(TRIAL_DEPTHS)}"]

    def run_trials(out: Path) -> list[object]:
        return ["trials", csv, out, "disk", WORKERS, ROUNDS // len(TRIAL_DEPTHS), CHECKPOINT_EVERY]

    def quantize(out: Path) -> list[object]:
        return ["quantize", csv, "--label", "label", "--out", out, "--workers", WORKERS]

    return [
        Scenario("memory tier", partial(train, parquet, ["--tier", "memory"]), compare_runs),
        Scenario("disk tier", partial(train, parquet, ["--tier", "disk"]), compare_runs),
        Scenario(
            "sampled tier", partial(train, parquet, ["--tier", "sampled", "--resample-fraction", 0.3]), compare_runs
        ),
        Scenario("spilled CSV", partial(train, csv, ["--tier", "memory"]), compare_runs),
        Scenario("prepared data", run_trials, compare_trials),
        Scenario("quantize", quantize, partial(compare_quantized, client)),
    ]


def compare_runs(out: Path, expected: Path) -> list[str]:
    record, expected_record = (json.loads((run / "run.json").read_text()) for run in (out, expected))
    wrong = [key for key in ("status", "rows", "rounds", "tier") if record[key] != expected_record[key]]
    histories = (run["history"]["valid"]["logloss"] for run in (record, expected_record))
    boosters = (xgboost.Booster(model_file=run / "model.ubj") for run in (out, expected))
    wrong += _compare_models(*histories, *boosters)

    extra_files = _list_files(out) - _list_files(expected)
    return wrong + [f"left behind: {name}" for name in extra_files if not _CHECKPOINT.fullmatch(name)]


def compare_trials(out: Path, expected: Path) -> list[str]:
    names = [f"depth-{depth}" for depth in TRIAL_DEPTHS]
    return [f"{name}: {wrong}" for name in names for wrong in compare_runs(out / name, expected / name)]


def compare_quantized(client: Client, out: Path, expected: Path) -> list[str]:
    """Compare the models of the two datasets, since their rows may be grouped into other files."""
    params = {"objective": "binary:logistic", "device": "cpu"}
    results = []
    for folder in (out, expected):
        data = daskgbm.Dataset(folder)
        results.append(
            daskgbm.train(client, params, data, _QUANTIZED_ROUNDS, evals=[(data, "all")], verbose_eval=False)
        )
    wrong = [] if results[0].plan.rows == ROWS else ["rows"]
    histories = (result.history["all"]["logloss"] for result in results)
    wrong += _compare_models(*histories, *(result.booster for result in results))

    manifest = (out / "quantized.json").read_text()
    return wrong + [f"left behind: {name}" for name in _list_files(out) - {"quantized.json"} if name not in manifest]


def _compare_models(
    history: list[float], expected_history: list[float], booster: xgboost.Booster, expected_booster: xgboost.Booster
) -> list[str]:
    wrong = []
    if len(history) != len(expected_history) or not np.allclose(history, expected_history, rtol=0, atol=TOLERANCE):
        wrong.append("history")
    rows = np.random.default_rng(0).standard_normal((10_000, WIDTH), np.float32)
    if not np.allclose(booster.inplace_predict(rows), expected_booster.inplace_predict(rows), rtol=0, atol=TOLERANCE):
        wrong.append("predictions")
    return wrong


def _list_files(folder: Path) -> set[str]:
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
