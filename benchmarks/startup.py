"""How long --help and a 1,000-row training take, as whole processes. Exits with 1 past 0.3 s or 5 s."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import tables


def median_seconds(*arguments: object) -> float:
    seconds = []
    for _ in range(7):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "daskgbm", *map(str, arguments)], capture_output=True, check=True)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    data = tables.written_numbers(folder, 1000, 10)
    helping = median_seconds("--help")
    training = median_seconds("train", data, "--label", "label", "--out", folder / "out", "--overwrite")
    print(f"--help: {helping:.2f} s. 100 rounds on 1,000 rows: {training:.1f} s.")
    return int(helping > 0.3 or training > 5)


if __name__ == "__main__":
    sys.exit(main())
