"""The tables of the comparison, the programs that run on each table, and daskgbm's targets."""

import sys
from dataclasses import dataclass
from pathlib import Path

import tables

ROUNDS = 50
DEPTH = 8

# The programs.
OURS = "daskgbm"
DISK = "daskgbm, disk tier"
HOST = "daskgbm, host tier"
XGBOOST = "xgboost.dask"
LIGHTGBM = "lightgbm.dask"
LOOP = "ExtMemQuantileDMatrix loop"

#: How far daskgbm's held-out AUC may lie from xgboost.dask's.
AUC_TOLERANCE = 0.003
_SCRIPTS = {XGBOOST: "xgboost_dask.py", LIGHTGBM: "lightgbm_dask.py", LOOP: "extmem_loop.py"}


@dataclass(frozen=True)
class Target:
    """A limit on the ratio between a program's figure and the same figure of a peer."""

    program: str
    #: ``seconds`` or ``peak``.
    figure: str
    peer: str
    max_ratio: float


@dataclass(frozen=True)
class Workload:
    """A table, with the targets that apply to it."""

    name: str
    title: str
    make: tables.TableMaker
    rows: int
    targets: tuple[Target, ...]
    #: The programs that run without being part of a target.
    other_programs: tuple[str, ...] = ()

    @property
    def programs_with_targets(self) -> list[str]:
        return list(dict.fromkeys(name for target in self.targets for name in (target.program, target.peer)))


def _make_xgboost_targets(*, seconds: float, peak: float) -> tuple[Target, ...]:
    return Target(OURS, "seconds", XGBOOST, seconds), Target(OURS, "peak", XGBOOST, peak)


_ONE_HOT_TITLE = "x (20 numbers + 400 one-hot booleans)"
_GPU_TARGETS = (Target(OURS, "seconds", XGBOOST, 0.7),)
WORKLOADS = {
    "cpu": (
        Workload(
            "numbers50",
            "x 50 float32",
            tables.make_numbers,
            4_000_000,
            (*_make_xgboost_targets(seconds=0.75, peak=0.6), Target(DISK, "seconds", OURS, 1.15)),
            (LIGHTGBM, LOOP),
        ),
        Workload(
            "one-hot",
            _ONE_HOT_TITLE,
            tables.make_one_hot,
            2_000_000,
            (*_make_xgboost_targets(seconds=0.3, peak=0.25), Target(OURS, "seconds", LIGHTGBM, 0.85)),
            (LOOP,),
        ),
        Workload(
            "messy",
            "x 50 with 10% NaN and text",
            tables.make_messy,
            4_000_000,
            _make_xgboost_targets(seconds=0.85, peak=0.7),
            (LIGHTGBM, LOOP),
        ),
    ),
    "cuda": (
        Workload(
            "numbers50",
            "x 50 float32",
            tables.make_numbers,
            16_000_000,
            (*_GPU_TARGETS, Target(HOST, "seconds", LOOP, 0.8)),
        ),
        Workload("one-hot", _ONE_HOT_TITLE, tables.make_one_hot, 4_000_000, _GPU_TARGETS),
    ),
}


def build_command(
    program: str, data: Path, out: Path, *, device: str, workers: int, rounds: int = ROUNDS
) -> list[object]:
    """Return the command that trains on the files in ``data``, and writes model.ubj in the folder ``out``."""
    shared = ["--rounds", rounds, "--device", device]
    if program in _SCRIPTS:
        script = Path(__file__).parent / "peers" / _SCRIPTS[program]
        return [sys.executable, script, data, out / "model.ubj", *shared, "--depth", DEPTH, "--workers", workers]

    ours = [sys.executable, "-m", "daskgbm", "train", data, "--label", "label", "--out", out, "--scratch", out.parent]
    tier = {OURS: "memory", DISK: "disk", HOST: "host"}[program]
    return [*ours, *shared, "-p", "objective=binary:logistic", "-p", f"max_depth={DEPTH}", "--tier", tier]
