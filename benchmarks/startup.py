"""Time --help and a training on 1,000 rows, as whole processes. Exits with 1 if they take over 0.3 s or 5 s."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import tables

REPEATS = 7
MAX_HELP_SECONDS = 0.3
MAX_TRAINING_SECONDS = 5


def time_command(*arguments: object) -> float:
    """Return the median seconds of a daskgbm command."""
    seconds = []
    for _ in range(REPEATS):
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-m", "daskgbm", *map(str, arguments)], capture_output=True, check=True)
        seconds.append(time.perf_counter() - start_time)
    return statistics.median(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    data = tables.write_numbers(folder, 1000, 10)
    help_seconds = time_command("--help")
    training_seconds = time_command("train", data, "--label", "label", "--out", folder / "out", "--overwrite")
    print(f"--help: {help_seconds:.2f} s. 100 rounds on 1,000 rows: {training_seconds:.1f} s.")
    return int(help_seconds > MAX_HELP_SECONDS or training_seconds > MAX_TRAINING_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
