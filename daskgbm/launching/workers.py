"""The Dask workers of one node."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from dask.system import cpu_count
from distributed import Client, Worker

from daskgbm.cluster import machine
from daskgbm.cluster.local import ALLOCATOR, WORKER_CONFIG
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.events import notice
from daskgbm.launching import processes
from daskgbm.launching.tls import make_security
from daskgbm.text import format_count, format_size

#: For the node itself, the nannies, and on the head the scheduler and the command.
_RESERVE_BYTES = 512 * 2**20


@dataclass(frozen=True)
class NodeOptions:
    """What each node is to run. ``None`` is all that its machine has."""

    device: str = "auto"
    workers: int | None = None
    #: For each worker.
    memory_limit: int | None = None
    scratch: str | None = None
    #: How many nodes share the machine.
    neighbours: int = 1

    def scratch_parent(self) -> Path:
        if self.scratch is not None:
            return Path(self.scratch)
        folders = [tempfile.gettempdir()]
        if "AZUREML_RUN_ID" in os.environ:  # Which folder is on the large local disk differs between machines.
            folders += [os.getcwd(), os.environ.get("AZ_BATCH_TASK_WORKING_DIR", "")]
        writable = (folder for folder in folders if os.access(folder, os.W_OK))
        return Path(max(writable, key=lambda folder: shutil.disk_usage(folder).free))


@dataclass(frozen=True)
class Workers:
    count: int
    on_gpus: bool
    threads: int
    memory_limit: int

    @classmethod
    def here(cls, options: NodeOptions) -> "Workers":
        """A worker for each GPU, or else one with every core."""
        gpus = 0 if options.device == "cpu" else machine.gpu_count()
        if options.device == "cuda" and not gpus:
            raise InputError("The device is cuda, but this machine has no GPU, or no dask-cuda. Try daskgbm doctor.")
        if gpus and (options.workers or 0) > gpus:
            raise InputError(f"{options.workers} workers need a GPU each, and this node has {gpus}.")
        count = options.workers or gpus or 1
        total, sharers = machine.memory_limit(), count * options.neighbours
        share = max(total - _RESERVE_BYTES * options.neighbours, total // 2) // sharers
        return cls(count, gpus > 0, max(1, cpu_count() // sharers), options.memory_limit or share)

    def __str__(self) -> str:
        kind = "GPU worker" if self.on_gpus else "CPU worker"
        return f"{format_count(self.count, kind)} with {format_size(self.memory_limit)} of RAM each"

    def command(self, scheduler: str, name: str, host: str, folder: Path, key: Path | None) -> list[str]:
        start = (
            ["cuda", "worker"] if self.on_gpus else ["worker", f"--nworkers={self.count}", f"--nthreads={self.threads}"]
        )
        options = {"name": name, "host": host, "memory-limit": self.memory_limit, "local-directory": folder}
        # Without a dashboard a worker still serves plain HTTP.
        options |= {"dashboard-address": "127.0.0.1:0", "death-timeout": 60}
        if key is not None:  # Given only some of the three, Dask silently uses no TLS.
            options |= dict.fromkeys(("tls-ca-file", "tls-cert", "tls-key"), key)
        flags = (f"--{flag}={value}" for flag, value in options.items())
        return [sys.executable, "-m", "dask", *start, "--no-dashboard", *flags, scheduler]

    @contextmanager
    def running(
        self, scheduler: str, name: str, host: str, folder: Path, key: Path | None
    ) -> Iterator[processes.Process]:
        """``host`` is this machine's address on the route between it and the other nodes."""
        defaults = {**worker_environment(), "DASK_LOGGING__DISTRIBUTED": "error", **nccl_environment(host)}
        chosen = {"CUDA_VISIBLE_DEVICES": ",".join(machine.gpu_ids()[: self.count])} if self.on_gpus else {}
        command = self.command(scheduler, name, host, folder, key)
        environment = defaults | dict(os.environ) | chosen | {"DASK_TEMPORARY_DIRECTORY": str(folder)}
        process = processes.start(
            command, signal.SIGKILL, env=environment, stdin=subprocess.DEVNULL, start_new_session=True
        )
        try:
            yield process
        finally:
            process.terminate()
            processes.end(process, 10)


def nccl_environment(host: str) -> dict[str, str]:
    """Names the interface that has this address. NCCL may else pick a bridge that leads nowhere."""
    interfaces = psutil.net_if_addrs().items()
    names = [name for name, addresses in interfaces if host in (entry.address for entry in addresses)]
    return {"NCCL_SOCKET_IFNAME": names[0]} if names else {}


def try_gpus(scheduler: str, key: Path | None, device: str, nodes: Collection[str] | None) -> None:
    """Boost a round on the workers of these nodes, or of all: one with no CUDA context joins all the same."""
    if nodes is not None and not nodes:
        return
    with Client(scheduler, security=make_security(key), set_as_default=False) as client:
        run_on_all = client.scheduler_info(n_workers=-1)["workers"]
        names = {at: str(info["name"]) for at, info in run_on_all.items()}
        chosen = [at for at, name in names.items() if nodes is None or name.partition("-")[0] in nodes]
        for address, problem in client.run(_ready_gpu, workers=chosen).items():
            message = f"Worker {names[address]} has no usable GPU: {problem}."
            if problem and device == "cuda":
                raise DaskGBMError(message)
            if problem:
                notice(f"Warning: {message}")


def _ready_gpu(dask_worker: Worker) -> str | None:
    from daskgbm.devices.probe import gpu_problem

    os.environ.update(nccl_environment(dask_worker.ip) | dict(os.environ))  # No node has set it on a cloud machine.
    return gpu_problem()


def worker_environment() -> dict[str, str]:
    config = {f"DASK_{name.upper().replace('.', '__')}": str(value) for name, value in WORKER_CONFIG.items()}
    return config | ALLOCATOR
