"""The tables of the comparison, the programs that run on each table, and daskgbm's targets."""

import sys
from dataclasses import dataclass
from pathlib import Path

import tables

ROUNDS = 50
DEPTH = 8
#: The share of the rows that the programs which sample rows grow a tree on.
SAMPLE_FRACTION = 0.2

# The programs.
OURS = "daskgbm"
DISK = "daskgbm, disk tier"
HOST = "daskgbm, host tier"
XGBOOST = "xgboost.dask"
LIGHTGBM = "lightgbm.dask"
LOOP = "ExtMemQuantileDMatrix loop"
SAMPLED = "daskgbm, sampled tier"
FIXED_SAMPLE = "daskgbm, one fixed sample"
SUBSAMPLE = "xgboost.dask, subsample"
GOSS = "lightgbm.dask, GOSS"

#: How far daskgbm's held-out AUC may lie from xgboost.dask's.
AUC_TOLERANCE = 0.003
_SCRIPTS = {XGBOOST: "xgboost_dask.py", LIGHTGBM: "lightgbm_dask.py", LOOP: "extmem_loop.py"}
_SAMPLING_SCRIPTS = {SUBSAMPLE: "xgboost_dask.py", GOSS: "lightgbm_dask.py"}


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
    eta: float = 0.3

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
            (*_make_xgboost_targets(seconds=0.75, peak=0.5), Target(DISK, "seconds", OURS, 1.15)),
            (LIGHTGBM, LOOP),
        ),
        Workload(
            "one-hot",
            _ONE_HOT_TITLE,
            tables.make_one_hot,
            2_000_000,
            (*_make_xgboost_targets(seconds=0.3, peak=0.25), Target(OURS, "seconds", LIGHTGBM, 0.5)),
            (LOOP,),
        ),
        Workload(
            "messy",
            "x 50 with 10% NaN and text",
            tables.make_messy,
            4_000_000,
            _make_xgboost_targets(seconds=0.8, peak=0.55),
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
    program: str, data: Path, out: Path, *, device: str, workers: int, rounds: int = ROUNDS, eta: float = 0.3
) -> list[object]:
    """Return the command that trains on the files in ``data``, and writes model.ubj in the folder ``out``."""
    shared = ["--rounds", rounds, "--device", device]
    if script := (_SCRIPTS | _SAMPLING_SCRIPTS).get(program):
        shared += ["--depth", DEPTH, "--eta", eta, "--workers", workers]
        if program in _SAMPLING_SCRIPTS:
            shared += ["--subsample", SAMPLE_FRACTION]
        return [sys.executable, Path(__file__).parent / "peers" / script, data, out / "model.ubj", *shared]

    paths = [data]
    if program == FIXED_SAMPLE:
        files = sorted(data.iterdir())
        paths = files[: round(SAMPLE_FRACTION * len(files))]
    if program == SAMPLED:
        shared += ["--resample-fraction", SAMPLE_FRACTION]
    tier = {DISK: "disk", HOST: "host", SAMPLED: "sampled"}.get(program, "memory")
    ours = [sys.executable, "-m", "daskgbm", "train", *paths, "--label", "label", "--out", out, "--scratch", out.parent]
    params = ["-p", "objective=binary:logistic", "-p", f"max_depth={DEPTH}", "-p", f"eta={eta}"]
    return [*ours, *shared, *params, "--tier", tier]
