"""Running a daskgbm command on a local cluster, and reading the memory that it planned."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from measure import Outcome, measure


def run_daskgbm(arguments: Sequence[object], log: Path) -> Outcome:
    """Run the command with its output in ``log``. The root process is the driver, and its children are the workers."""
    return measure([sys.executable, "-m", "daskgbm", *arguments], log)


def read_planned_bytes(run_folder: Path) -> int:
    """Return the most memory that a run's plan predicts for any worker."""
    plan = json.loads((run_folder / "run.json").read_text())["plan"]
    return max(worker["ram_bytes"] for worker in plan["workers"])
