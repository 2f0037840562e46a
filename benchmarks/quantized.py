"""Measure quantized datasets: training on one against training on CSV, and the rate at which one gives batches.

Exits with 1 if a target is missed.
"""

import argparse
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import pyarrow.csv
import pyarrow.parquet as pq
import tables
import workloads
from measure import MIB, measure

from daskgbm import Dataset
from daskgbm.data.dataset import get_spec
from daskgbm.devices.cpu import Device
from daskgbm.encoding.packing import Packing
from daskgbm.quantized.folder import QuantizedFolder
from daskgbm.streaming.loader import BatchLoader, DatasetShard
from daskgbm.training.config.quantized_options import restore_spec

ROWS = 4_000_000
WIDTH = 50
ROUNDS = 5
BATCH_ROWS = 2**16
#: The time of a run on the quantized dataset, relative to the same run on CSV.
MAX_TIME_RATIO = 0.5
#: The values that one core turns into batches each second.
MIN_VALUES_PER_SECOND = 1e9


class HostOfGpu(BatchLoader):
    """A loader that stops where a GPU takes over: its batches are the codes that would be copied to the device."""

    def _widen(self, batch):
        (block,) = batch.features
        return batch._replace(features=block.values.T)


def write_csv(parquet_folder: Path) -> Path:
    folder = parquet_folder.with_name(f"{parquet_folder.name}-csv")
    folder.mkdir(exist_ok=True)
    for path in parquet_folder.iterdir():
        if not (folder / f"{path.stem}.csv").exists():
            pyarrow.csv.write_csv(pq.read_table(path), folder / ".partial")
            (folder / ".partial").rename(folder / f"{path.stem}.csv")
    return folder


def time_command(command: list[object], folder: Path) -> float:
    outcome = measure(command, folder / "log")
    if outcome.status != 0:
        raise SystemExit(outcome.output[-3000:])
    return outcome.seconds


def count_bytes(folder: Path) -> int:
    """Return the size of a folder's files. They are read, so that they are in the page cache."""
    return sum(len(path.read_bytes()) for path in folder.iterdir())


def check_training(folder: Path, sources: dict[str, Path], repeats: int) -> bool:
    """Train on each source in turn. The CSV files and the quantized dataset must give the same model."""
    out = folder / "out"
    seconds: dict[str, list[float]] = {name: [] for name in sources}
    sizes = {}
    models = {}
    for _ in range(repeats):
        for name, data in sources.items():
            sizes[name] = count_bytes(data)
            shutil.rmtree(out, ignore_errors=True)
            command = workloads.build_command(workloads.OURS, data, out, device="cpu", workers=1, rounds=ROUNDS)
            seconds[name].append(time_command(command, folder))
            models[name] = (out / "model.ubj").read_bytes()

    print(f"\n| source | MiB | seconds for {ROUNDS} rounds, each run |\n|---|---|---|")
    for name, runs in seconds.items():
        print(f"| {name} | {sizes[name] / MIB:,.0f} | {', '.join(f'{run:.1f}' for run in runs)} |")
    ratio = median(ours / theirs for ours, theirs in zip(seconds["quantized"], seconds["CSV"], strict=True))
    is_same_model = models["quantized"] == models["CSV"]
    print(f"\nQuantized over CSV: {ratio:.2f}, target {MAX_TIME_RATIO}. The models are equal: {is_same_model}.")
    return ratio <= MAX_TIME_RATIO and is_same_model


def measure_batches(quantized: Path, make_loader: Callable[..., BatchLoader]) -> float:
    """Return the values per second of one pass over the training set."""
    spec = get_spec(Dataset(quantized), "data")
    folder = QuantizedFolder.find(spec)
    summary = folder.manifest.summary
    shard = DatasetShard(0, folder.open_source(restore_spec(spec, folder, 0)), summary.training_set.roles)
    loader = make_loader(shard, ROWS, Packing.plain(summary.layout), BATCH_ROWS, Device(), None)

    start_time = time.perf_counter()
    rows = sum(len(batch.label) for batch in loader)
    return rows * WIDTH / (time.perf_counter() - start_time)


def check_batches(quantized: Path, repeats: int) -> bool:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rates = {}
    for name, make_loader in {"codes, for a GPU": HostOfGpu, "float32, for the CPU": BatchLoader}.items():
        measure_batches(quantized, make_loader)  # The first pass imports libraries.
        rates[name] = median(measure_batches(quantized, make_loader) for _ in range(repeats))
        verdict = "met" if rates[name] >= MIN_VALUES_PER_SECOND else "MISSED"
        print(f"Batches of {name}: {rates[name] / 1e9:.2f} billion values a second on one core, {verdict}")
    return min(rates.values()) >= MIN_VALUES_PER_SECOND


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data: about 4 GB")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    parquet = tables.write_numbers(options.folder, ROWS, WIDTH)
    csv = write_csv(parquet)
    quantized = options.folder / "quantized"
    count_bytes(csv)
    command = [sys.executable, "-m", "daskgbm", "quantize", csv, "--label", "label", "--out", quantized, "--overwrite"]
    print(f"Quantizing the CSV files takes {time_command(command, options.folder):.1f} s.")

    is_fast = check_training(options.folder, {"quantized": quantized, "CSV": csv, "Parquet": parquet}, options.repeats)
    return int(not (check_batches(quantized, options.repeats) and is_fast))


if __name__ == "__main__":
    sys.exit(main())
