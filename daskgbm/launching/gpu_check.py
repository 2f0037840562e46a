"""Checking that the GPU workers of a new cluster can train. A worker without a CUDA context joins all the same."""

import os
from collections.abc import Collection
from pathlib import Path

from distributed import Client, Worker

from daskgbm.errors import DaskGBMError
from daskgbm.events import notice
from daskgbm.launching.tls import make_security
from daskgbm.launching.topology import extract_node_name
from daskgbm.launching.workers import build_nccl_environment


def check_worker_gpus(
    scheduler_address: str, key: Path | None, device: str, node_names: Collection[str] | None = None
) -> None:
    """Boost a round on the GPU of each worker of the named nodes, or by default of all nodes.

    A failure is an error if the user chose the device ``cuda``, and otherwise a warning.
    """
    with Client(scheduler_address, security=make_security(key), set_as_default=False) as client:
        workers = client.scheduler_info(n_workers=-1)["workers"]
        addresses = [
            address
            for address, worker in workers.items()
            if node_names is None or extract_node_name(worker["name"]) in node_names
        ]
        problems = client.run(_prepare_and_probe_gpu, workers=addresses)

    for address, problem in problems.items():
        if not problem:
            continue
        message = f"Worker {workers[address]['name']} has no usable GPU: {problem}."
        if device == "cuda":
            raise DaskGBMError(message)
        notice(f"Warning: {message}")


def _prepare_and_probe_gpu(dask_worker: Worker) -> str | None:
    """On a worker, set NCCL's interface, and return why the GPU cannot train, or ``None`` if it can."""
    from daskgbm.devices.probe import gpu_problem

    # A cloud machine runs no node that could have set these variables.
    for name, value in build_nccl_environment(dask_worker.ip).items():
        os.environ.setdefault(name, value)
    return gpu_problem()
