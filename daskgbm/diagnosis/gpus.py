"""Whether a worker's card, driver, CuPy and XGBoost suit each other, and which cards reach which."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import xgboost

from daskgbm.cluster import machine
from daskgbm.devices.probe import gpu_problem
from daskgbm.diagnosis.finding import Finding

_OLDEST_SINCE_3_3 = (7, 5)


@dataclass(frozen=True)
class GpuFacts:
    #: Why a trial round on the GPU failed, if it did.
    problem: str | None
    xgboost_version: tuple[int, ...]
    #: The major CUDA version that XGBoost and CuPy were built for, and the highest that the driver runs.
    xgboost_cuda: int | None
    cupy_cuda: int | None = None
    driver_cuda: int | None = None
    card: str | None = None
    capability: tuple[int, int] | None = None


@dataclass(frozen=True)
class Link:
    #: As nvidia-smi names them.
    cards: tuple[str, str]
    reported: bool
    works: bool


def gpu_facts() -> GpuFacts:
    built = xgboost.build_info().get("CUDA_VERSION")
    found: dict[str, Any] = {}
    # Whatever fails here also fails the trial, which says why.
    with suppress(Exception):
        import cupy

        runtime = cupy.cuda.runtime
        found |= {"cupy_cuda": runtime.runtimeGetVersion() // 1000, "driver_cuda": runtime.driverGetVersion() // 1000}
        card = runtime.getDeviceProperties(0)
        found |= {"card": card["name"].decode(), "capability": (card["major"], card["minor"])}
    if "card" not in found and shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        found["card"] = "an NVIDIA driver"
    version = tuple(int(part) for part in xgboost.__version__.split(".")[:2])
    return GpuFacts(gpu_problem(), version, built[0] if built else None, **found)


def judge_gpu(worker: str, facts: GpuFacts, *, wanted: bool) -> Iterator[Finding]:
    if facts.problem and facts.card is None and not wanted:
        yield Finding("ok", "GPU", f"worker {worker} has none, and trains on the CPU ({facts.problem})")
        return
    faults = []
    if facts.xgboost_cuda is None:
        faults.append(("has an XGBoost without CUDA", "Uninstall xgboost-cpu, and install the cuda12 or cuda13 extra."))
    elif facts.driver_cuda and facts.driver_cuda < facts.xgboost_cuda:
        detail = f"has XGBoost for CUDA {facts.xgboost_cuda}, but a driver for CUDA {facts.driver_cuda}"
        faults.append((detail, "Upgrade the NVIDIA driver, or install the cuda12 extra."))
    if facts.cupy_cuda and facts.xgboost_cuda and facts.cupy_cuda != facts.xgboost_cuda:
        detail = f"has CuPy for CUDA {facts.cupy_cuda}, but XGBoost for CUDA {facts.xgboost_cuda}"
        faults.append((detail, "Install either the cuda12 or the cuda13 extra, in a new environment."))
    if facts.capability and facts.capability < _OLDEST_SINCE_3_3 and facts.xgboost_version > (3, 2):
        detail = f"has a {facts.card}, for which this XGBoost has no code"
        faults.append((detail, "Install the cuda12 extra together with 'xgboost==3.2.*'."))
    if facts.problem and not faults:
        remedy = (
            "Check that nvidia-smi works there (in Docker, pass --gpus=all), and install the cuda12 or cuda13 extra."
        )
        faults.append((f"cannot train on a GPU: {facts.problem}", remedy))
    for detail, remedy in faults:
        yield Finding("FAIL" if facts.problem else "warn", "GPU", f"worker {worker} {detail}", remedy)
    if not facts.problem:
        yield Finding("ok", "GPU", f"worker {worker} boosted a round on its {facts.card} (CUDA {facts.xgboost_cuda})")


def peer_links() -> list[Link] | str:
    """The links between this machine's cards, or why they are unknown. A new process takes its contexts with it."""
    done = subprocess.run([sys.executable, "-m", __name__], capture_output=True, text=True, timeout=300)
    if done.returncode:
        return done.stderr.strip().rpartition("\n")[2]
    ids = machine.gpu_ids()  # dask-cuda rotates them, to put each worker's own card first.
    return [Link((ids[a], ids[b]) if ids else (str(a), str(b)), *found) for a, b, *found in json.loads(done.stdout)]


def judge_links(host: str, links: Sequence[Link] | str) -> Iterator[Finding]:
    remedy = "If the all-reduce hangs or is slow, set NCCL_P2P_DISABLE=1 on the workers."
    if isinstance(links, str):
        yield Finding("warn", "GPU peers", f"cannot be probed on {host}: {links}", remedy)
        return
    if links:
        reported, working = sum(link.reported for link in links), sum(link.works for link in links)
        yield Finding("ok", "GPU peers", f"{host}: of {len(links)} pairs, {reported} are reported and {working} work")
    for link in links:
        if link.reported != link.works:
            state = "reported but does not work" if link.reported else "works but is not reported"
            yield Finding(
                "warn", "GPU peers", f"{host}: access from GPU {link.cards[0]} to {link.cards[1]} {state}", remedy
            )


def _probe_links() -> Iterator[tuple[int, int, bool, bool]]:
    import cupy

    runtime, count = cupy.cuda.runtime, cupy.cuda.runtime.getDeviceCount()
    for first, second in ((a, b) for a in range(count) for b in range(count) if a != b):
        with cupy.cuda.Device(second) as card:
            theirs = cupy.arange(2**20, dtype=cupy.int32)
            card.synchronize()
        with cupy.cuda.Device(first):
            reported, ours = bool(runtime.deviceCanAccessPeer(first, second)), cupy.zeros(2**20, cupy.int32)
            try:
                runtime.deviceEnablePeerAccess(second)
                runtime.memcpyPeer(ours.data.ptr, first, theirs.data.ptr, second, ours.nbytes)
                works = bool((ours == cupy.arange(2**20, dtype=cupy.int32)).all())
            except runtime.CUDARuntimeError:
                works = False
        yield first, second, reported, works


if __name__ == "__main__":
    print(json.dumps(list(_probe_links())))
