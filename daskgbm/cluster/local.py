"""Finding the cluster to use, or starting one on this machine for the length of a call."""

import logging
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, cast

import dask
import psutil
from dask.system import cpu_count
from distributed import Client, LocalCluster, default_client

from daskgbm.cluster import machine
from daskgbm.cluster.scratch import Scratch, reclaim, scratch_root
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.text import format_size

WORKER_CONFIG: dict[str, Any] = {
    # Mapped cache pages count as resident, so Dask would pause or kill a healthy worker. The plan is the guard.
    **{f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause", "terminate")},
    "distributed.worker.profile.enabled": False,
}
#: With the 64 KiB that a nanny sets, every batch and every round faults its buffers in anew.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**26), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
#: It reaches the whole process group, and the driver needs its workers to save the last rounds.
_IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
_IMPORT_LEAN = "import daskgbm.startup; daskgbm.startup.import_lean()"
#: What the calling process grows by, mostly for the sample and the model.
_DRIVER_GROWTH = 96 * 2**20
_STARTS = 3


def configured_scheduler() -> str | None:
    """The cluster that ``daskgbm launch`` or ``daskgbm node`` runs this process against."""
    address: str | None = dask.config.get("scheduler-address", None)
    return address


def current_client() -> Client | None:
    try:
        client: Client = default_client()
    except ValueError:
        return None if configured_scheduler() is None else Client()
    return client


def resolve_client(client: Client | None) -> Client | None:
    if client is not None and (not isinstance(client, Client) or client.asynchronous):
        raise InputError("The first argument must be a Dask client that is not asynchronous, or None.")
    return client or current_client()


@contextmanager
def connect(address: str) -> Iterator[Client]:
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise DaskGBMError(f"Cannot reach a scheduler at {address}: {error}") from error
    with client:
        yield client


@contextmanager
def local_cluster(
    device: str,
    workers: int | None = None,
    memory_limit: int | None = None,
    scratch: str | None = None,
    *,
    lean: bool = False,
) -> Iterator[Client]:
    """A dask-cuda worker for each GPU, or else one CPU worker with every core. Dask listens on loopback only.

    ``lean`` is for workers that run no code of the user's.
    """
    gpus = 0 if device == "cpu" else machine.gpu_count()
    if gpus and workers and workers > gpus:
        raise InputError(
            f"{workers} workers need a GPU each, and there are {gpus}. Lower --workers, or use --device cpu."
        )
    count = workers or gpus or 1
    total = machine.memory_limit()
    share = max(total - psutil.Process().memory_info().rss - _DRIVER_GROWTH, total // 2) // count
    if memory_limit is not None and memory_limit * count > total:
        raise InputError(
            f"--memory-limit {format_size(memory_limit)} for each worker is {format_size(memory_limit * count)} in all, "
            f"and this machine has {format_size(total)}."
        )
    parent = scratch_root(Path(scratch or dask.config.get("temporary-directory", None) or tempfile.gettempdir()))
    with ExitStack() as stack:
        try:
            folder = Scratch(parent)
        except OSError as error:
            raise InputError(f"Cannot use {parent} for scratch files: {error}") from error
        stack.callback(reclaim, parent)
        stack.callback(folder.remove)
        # By default a cluster closes the nanny of a worker that is missing 15 s after any of its deaths.
        own = {"temporary-directory": str(folder.path), "distributed.deploy.lost-worker-timeout": "1d"}
        own |= {f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in ALLOCATOR.items()}
        stack.enter_context(dask.config.set(WORKER_CONFIG | own))
        stack.enter_context(_main_not_imported())
        options: dict[str, Any] = {
            "n_workers": count,
            "memory_limit": memory_limit or share,
            "local_directory": str(folder.path),
            "host": "127.0.0.1",
            # Without a dashboard Dask still serves HTTP, by default on all interfaces.
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            "worker_dashboard_address": None,
            "preload": [_IGNORE_CTRL_C, *[_IMPORT_LEAN] * lean, *dask.config.get("distributed.worker.preload")],
            "silence_logs": logging.CRITICAL,
        }
        with defer_interrupts():
            cluster = stack.enter_context(_start(options, on_gpus=gpus > 0))
            client = stack.enter_context(Client(cluster, set_as_default=False))
        yield client


def _start(options: dict[str, Any], *, on_gpus: bool) -> LocalCluster:
    """Dask gives a whole cluster up if one worker dies while it starts, so this tries again."""
    for _ in range(_STARTS):
        try:
            if not on_gpus:
                threads = max(1, cpu_count() // options["n_workers"])
                return LocalCluster(threads_per_worker=threads, processes=True, **options)
            from dask_cuda import LocalCUDACluster

            return cast(LocalCluster, LocalCUDACluster(**options))
        except RuntimeError as error:
            failure = error
    raise DaskGBMError(f"Cannot start the workers: {failure.__cause__ or failure}") from failure


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """For what must not be left half done, as starting a cluster. Processes started meanwhile never see Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.signal(number, lambda number, frame: received.append(number)) for number in numbers}
    resource_tracker.ensure_running()  # Starting it would lift the mask, which the workers are to inherit.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def _main_not_imported() -> Iterator[None]:
    """Keep new workers from running the user's script again, so that it needs no ``__main__`` guard."""
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
