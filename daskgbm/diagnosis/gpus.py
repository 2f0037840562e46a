"""Checking that a worker's GPU, NVIDIA driver, CuPy and XGBoost suit each other, and that peer access works.

Run as a program, this module prints the peer links of its machine as JSON.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import permutations
from typing import Any

import xgboost

from daskgbm.cluster import machine
from daskgbm.cluster.pool import WorkerInfo, WorkerPool
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.devices.probe import gpu_problem
from daskgbm.diagnosis.finding import Finding

#: The lowest compute capability that XGBoost has code for, from version 3.3 on.
_MIN_CAPABILITY_SINCE_3_3 = (7, 5)
#: CUDA reports the version 12.4 as 12040.
_CUDA_MAJOR_DIVISOR = 1000
_PEER_PROBE_SECONDS = 300
_PEER_PROBE_VALUES = 2**20


@dataclass(frozen=True)
class GpuFacts:
    """What a worker has found out about its GPU. The names of the fields are keys of the JSON report."""

    #: Why a trial round on the GPU failed, if it did.
    problem: str | None
    xgboost_version: tuple[int, ...]
    #: The major CUDA versions that XGBoost and CuPy were built for, and the highest that the NVIDIA driver supports.
    xgboost_cuda: int | None
    cupy_cuda: int | None = None
    driver_cuda: int | None = None
    card: str | None = None
    capability: tuple[int, int] | None = None


@dataclass(frozen=True)
class PeerLink:
    """The direct access from one GPU of a machine to another."""

    #: The two GPUs, as nvidia-smi names them.
    source: str
    target: str
    #: Whether CUDA says that the access is possible, and whether a copy really arrives intact.
    reported: bool
    works: bool


def check_devices(pool: WorkerPool, device: str) -> list[Finding]:
    """Return the findings about each worker's GPU, and a last finding that names the device for all workers."""
    findings: list[Finding] = []
    devices: list[dict[str, Any]] = [{"worker": worker.name, "host": worker.host} for worker in pool.workers]
    usable_device = "cpu"
    if device != "cpu":
        all_facts = pool.run_on_all(_probe_gpu, None)
        for worker, facts, entry in zip(pool.workers, all_facts, devices, strict=True):
            findings += judge_gpu(worker.name, facts, required=device == "cuda")
            entry.update(asdict(facts))
        if not any(facts.problem for facts in all_facts):
            usable_device = "cuda"

    devices = [entry | {"device": usable_device} for entry in devices]
    if device == "cuda" and usable_device == "cpu":
        findings.append(Finding("warn", "device", "the workers can train only on cpu", devices=devices))
    else:
        findings.append(Finding("ok", "device", f"the workers can train on {usable_device}", devices=devices))
    return findings


def judge_gpu(worker_name: str, facts: GpuFacts, *, required: bool) -> Iterator[Finding]:
    """Yield the findings about one worker's GPU. Having no GPU at all is a failure only if a GPU is ``required``."""
    if facts.problem and facts.card is None and not required:
        yield Finding("ok", "GPU", f"worker {worker_name} has none, and trains on the CPU ({facts.problem})")
        return

    mismatches = list(_find_mismatches(facts))
    for detail, remedy in mismatches:
        yield Finding("FAIL" if facts.problem else "warn", "GPU", f"worker {worker_name} {detail}", remedy)

    if not facts.problem:
        detail = f"worker {worker_name} boosted a round on its {facts.card} (CUDA {facts.xgboost_cuda})"
        yield Finding("ok", "GPU", detail)
    elif not mismatches:
        remedy = (
            "Check that nvidia-smi works there (in Docker, pass --gpus=all), and install the cuda12 or cuda13 extra."
        )
        yield Finding("FAIL", "GPU", f"worker {worker_name} cannot train on a GPU: {facts.problem}", remedy)


def _find_mismatches(facts: GpuFacts) -> Iterator[tuple[str, str]]:
    """Yield a description and a remedy for each known conflict among the GPU, its driver, CuPy and XGBoost."""
    if facts.xgboost_cuda is None:
        yield "has an XGBoost without CUDA", "Uninstall xgboost-cpu, and install the cuda12 or cuda13 extra."
    elif facts.driver_cuda and facts.driver_cuda < facts.xgboost_cuda:
        detail = f"has XGBoost for CUDA {facts.xgboost_cuda}, but a driver for CUDA {facts.driver_cuda}"
        yield detail, "Upgrade the NVIDIA driver, or install the cuda12 extra."

    if facts.cupy_cuda and facts.xgboost_cuda and facts.cupy_cuda != facts.xgboost_cuda:
        detail = f"has CuPy for CUDA {facts.cupy_cuda}, but XGBoost for CUDA {facts.xgboost_cuda}"
        yield detail, "Install either the cuda12 or the cuda13 extra, in a new environment."

    if facts.capability and facts.capability < _MIN_CAPABILITY_SINCE_3_3 and facts.xgboost_version >= (3, 3):
        detail = f"has a {facts.card}, for which this XGBoost has no code"
        yield detail, "Install the cuda12 extra together with 'xgboost==3.2.*'."


def _probe_gpu(context: WorkerContext, _: None) -> GpuFacts:
    built_for = xgboost.build_info().get("CUDA_VERSION")
    cupy_cuda = driver_cuda = card = capability = None
    # Whatever fails here also fails the trial round, which reports the reason.
    with suppress(Exception):
        import cupy

        runtime = cupy.cuda.runtime
        cupy_cuda = runtime.runtimeGetVersion() // _CUDA_MAJOR_DIVISOR
        driver_cuda = runtime.driverGetVersion() // _CUDA_MAJOR_DIVISOR
        properties = runtime.getDeviceProperties(0)
        card = properties["name"].decode()
        capability = (properties["major"], properties["minor"])

    # A machine with a driver is probably meant to use a GPU, even if CuPy finds none.
    if card is None and shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        card = "an NVIDIA driver"

    return GpuFacts(
        problem=gpu_problem(),
        xgboost_version=tuple(int(part) for part in xgboost.__version__.split(".")[:2]),
        xgboost_cuda=built_for[0] if built_for else None,
        cupy_cuda=cupy_cuda,
        driver_cuda=driver_cuda,
        card=card,
        capability=capability,
    )


def check_peer_links(pool: WorkerPool, worker: WorkerInfo) -> Iterator[Finding]:
    """Return the findings about the peer access among the GPUs of this worker's machine."""
    return judge_peer_links(worker.host, pool.run(_probe_links, {worker.address: None})[worker.address])


def judge_peer_links(host: str, links: Sequence[PeerLink] | str) -> Iterator[Finding]:
    """Yield a summary, and a warning for each link that CUDA reports wrongly. A string is the probe's error."""
    remedy = "If the all-reduce hangs or is slow, set NCCL_P2P_DISABLE=1 on the workers."
    if isinstance(links, str):
        yield Finding("warn", "GPU peers", f"cannot be probed on {host}: {links}", remedy)
        return

    if links:
        reported = sum(link.reported for link in links)
        working = sum(link.works for link in links)
        yield Finding("ok", "GPU peers", f"{host}: of {len(links)} pairs, {reported} are reported and {working} work")
    for link in links:
        if link.reported != link.works:
            state = "reported but does not work" if link.reported else "works but is not reported"
            detail = f"{host}: access from GPU {link.source} to {link.target} {state}"
            yield Finding("warn", "GPU peers", detail, remedy)


def _probe_links(context: WorkerContext, _: None) -> list[PeerLink] | str:
    return peer_links()


def peer_links() -> list[PeerLink] | str:
    """Return the links between this machine's GPUs, or else the reason why they are unknown.

    The measurement runs in a new process, because it creates a CUDA context on every GPU, which only an exit frees.
    """
    command = [sys.executable, "-m", __name__]
    process = subprocess.run(command, capture_output=True, text=True, timeout=_PEER_PROBE_SECONDS)
    if process.returncode != 0:
        return process.stderr.strip().rpartition("\n")[2]  # The last line of a traceback names the error.

    # CUDA's indices differ from nvidia-smi's names, because dask-cuda rotates the GPUs to put a worker's own first.
    names = machine.gpu_ids()
    return [
        PeerLink(
            source=names[source] if names else str(source),
            target=names[target] if names else str(target),
            reported=reported,
            works=works,
        )
        for source, target, reported, works in json.loads(process.stdout)
    ]


def _measure_peer_links() -> Iterator[tuple[int, int, bool, bool]]:
    """Copy an array between every two GPUs. Yield the fields of each `PeerLink`, with CUDA's indices for the GPUs."""
    import cupy

    runtime = cupy.cuda.runtime
    for source, target in permutations(range(runtime.getDeviceCount()), 2):
        with cupy.cuda.Device(target) as target_device:
            original = cupy.arange(_PEER_PROBE_VALUES, dtype=cupy.int32)
            target_device.synchronize()

        with cupy.cuda.Device(source):
            reported = bool(runtime.deviceCanAccessPeer(source, target))
            copy = cupy.zeros(_PEER_PROBE_VALUES, cupy.int32)
            try:
                runtime.deviceEnablePeerAccess(target)
                runtime.memcpyPeer(copy.data.ptr, source, original.data.ptr, target, copy.nbytes)
                works = bool((copy == cupy.arange(_PEER_PROBE_VALUES, dtype=cupy.int32)).all())
            except runtime.CUDARuntimeError:
                works = False
        yield source, target, reported, works


if __name__ == "__main__":
    print(json.dumps(list(_measure_peer_links())))
