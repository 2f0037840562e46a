"""Who runs on which table, and the targets."""

import sys
from dataclasses import dataclass
from pathlib import Path

import tables

ROUNDS, DEPTH = 50, 8
OURS, DISK, HOST = "daskgbm", "daskgbm, disk tier", "daskgbm, host tier"
XGBOOST, LIGHTGBM, LOOP = "xgboost.dask", "lightgbm.dask", "ExtMemQuantileDMatrix loop"
#: How far daskgbm's held-out AUC may lie from xgboost.dask's.
AUC_TOLERANCE = 0.003
_SCRIPTS = {XGBOOST: "xgboost_dask.py", LIGHTGBM: "lightgbm_dask.py", LOOP: "extmem_loop.py"}


@dataclass(frozen=True)
class Target:
    program: str
    #: ``seconds`` or ``peak``.
    figure: str
    peer: str
    most: float


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    make: tables.Maker
    rows: int
    targets: tuple[Target, ...]
    #: The programs that run without being part of a target.
    others: tuple[str, ...] = ()

    @property
    def compared(self) -> list[str]:
        return list(dict.fromkeys(name for target in self.targets for name in (target.program, target.peer)))


def _against_xgboost(seconds: float, peak: float) -> tuple[Target, ...]:
    return Target(OURS, "seconds", XGBOOST, seconds), Target(OURS, "peak", XGBOOST, peak)


_ONE_HOT = "x (20 numbers + 400 one-hot booleans)"
_ON_GPU = (Target(OURS, "seconds", XGBOOST, 0.7),)
WORKLOADS = {
    "cpu": (
        Workload(
            "numbers50",
            "x 50 float32",
            tables.numbers,
            4_000_000,
            (*_against_xgboost(0.75, 0.6), Target(DISK, "seconds", OURS, 1.15)),
            (LIGHTGBM, LOOP),
        ),
        Workload(
            "one-hot",
            _ONE_HOT,
            tables.one_hot,
            2_000_000,
            (*_against_xgboost(0.3, 0.25), Target(OURS, "seconds", LIGHTGBM, 0.85)),
            (LOOP,),
        ),
        Workload(
            "messy",
            "x 50 with 10% NaN and text",
            tables.messy,
            4_000_000,
            _against_xgboost(0.85, 0.7),
            (LIGHTGBM, LOOP),
        ),
    ),
    "cuda": (
        Workload(
            "numbers50", "x 50 float32", tables.numbers, 16_000_000, (*_ON_GPU, Target(HOST, "seconds", LOOP, 0.8))
        ),
        Workload("one-hot", _ONE_HOT, tables.one_hot, 4_000_000, _ON_GPU),
    ),
}


def command(program: str, data: Path, out: Path, device: str, workers: int, rounds: int = ROUNDS) -> list[object]:
    """A whole process, from the files in ``data`` to the file ``model.ubj`` in the folder ``out``."""
    shared = ["--rounds", rounds, "--device", device]
    if program in _SCRIPTS:
        script = Path(__file__).parent / "peers" / _SCRIPTS[program]
        return [sys.executable, script, data, out / "model.ubj", *shared, "--depth", DEPTH, "--workers", workers]
    ours = [sys.executable, "-m", "daskgbm", "train", data, "--label", "label", "--out", out, "--scratch", out.parent]
    tier = {OURS: "memory", DISK: "disk", HOST: "host"}[program]
    return [*ours, *shared, "-p", "objective=binary:logistic", "-p", f"max_depth={DEPTH}", "--tier", tier]
