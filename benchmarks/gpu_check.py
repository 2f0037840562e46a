"""Run every GPU check within ten minutes: the self-test, the tests, the VRAM model and the comparison with the peers.

It installs nothing, so it also works on a machine with no network. Exits with 1 if a step fails or runs out of time.
"""

import argparse
import sys
import time
from pathlib import Path

from measure import measure

from daskgbm.cluster.machine import gpu_count

_TOTAL_SECONDS = 580
_HERE = Path(__file__).parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and each step's log: about 12 GB")
    folder = parser.parse_args().folder
    if not gpu_count():  # The tests would all skip, and so seem to pass.
        sys.exit("This machine has no NVIDIA GPU, or dask-cuda is not installed.")
    folder.mkdir(parents=True, exist_ok=True)

    # Each step has a name, a time limit in seconds and Python's arguments. The last step gets the time that is left.
    steps = [
        ("self-test", 90, ["-m", "daskgbm", "doctor", "--self-test", "--device", "cuda", "--json"]),
        ("tests", 220, ["-m", "pytest", "-q", "--tb=short", "-m", "gpu", _HERE.parent / "tests"]),
        ("vram", 140, [_HERE / "vram.py", folder]),
        ("peers", _TOTAL_SECONDS, [_HERE / "compare.py", folder, "--device", "cuda", "--repeats", 1]),
    ]
    deadline = time.monotonic() + _TOTAL_SECONDS
    failed = []
    for name, max_seconds, arguments in steps:
        seconds = min(max_seconds, deadline - time.monotonic())
        outcome = measure([sys.executable, *arguments], folder / f"{name}.log", timeout=seconds)
        verdict = outcome.describe_status(success="passed", timeout="ran out of time")
        print(f"{outcome.output}\n== {name}: {verdict} after {outcome.seconds:.0f} s\n", flush=True)
        if outcome.status != 0:
            failed.append(name)

    print(f"Failed: {', '.join(failed)}." if failed else "All GPU checks have passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
