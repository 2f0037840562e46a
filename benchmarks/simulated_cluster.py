"""A Dask cluster of hundreds of workers on one machine, for measuring the driver and the scheduler.

The scheduler is a real one, in a process of its own. The workers are real Dask workers that run daskgbm's own
reservations and jobs, but many of them share a process. Only XGBoost is replaced: see `run_simulated_rank`.
"""

import asyncio
import gc
import logging
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from types import SimpleNamespace

import dask
import psutil
from distributed import Client, Scheduler, Worker
from distributed.comm.tcp import TCP

from daskgbm.cluster import handlers, reservation
from daskgbm.cluster.local import WORKER_CONFIG
from daskgbm.cluster.pool import wait_for_workers
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.events import Scores
from daskgbm.training.protocol import MemoryPeaks, RankJob, RowsRead
from daskgbm.training.worker import rank

ROUND_SECONDS = 1.0
#: A worker's answer can take long, because it waits for the jobs of the other workers in its process.
SILENCE_SECONDS = 120
_WORKER_PROCESSES = 8
_START_SECONDS = 240
_WAIT_SECONDS = 1.0
#: Each real worker would have a machine to itself for Dask's statistics.
_QUIET_WORKERS = {"distributed.admin.tick.interval": "1h", "distributed.admin.system-monitor.interval": "1h"}

#: In the scheduler's process, the bytes that it has sent.
_sent_bytes = 0


@dataclass(frozen=True)
class SimulatedCluster:
    """A running cluster, and the counters of its scheduler."""

    client: Client
    scheduler: psutil.Process

    def read_scheduler_cpu_seconds(self) -> float:
        return sum(self.scheduler.cpu_times()[:2])

    def read_scheduler_sent_bytes(self) -> int:
        return self.client.run_on_scheduler(_read_sent_bytes)


@contextmanager
def start_simulated_cluster(workers: int, folder: Path) -> Iterator[SimulatedCluster]:
    """Start the cluster on the loopback interface, with its files in ``folder``."""
    processes = multiprocessing.get_context("spawn")
    addresses = processes.SimpleQueue()
    with ExitStack() as stack:

        def start(function: object, *arguments: object) -> psutil.Process:
            process = processes.Process(target=_run_coroutine, args=(function, *arguments), daemon=True)
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            return psutil.Process(process.pid)

        scheduler = start(_serve_scheduler, addresses, folder)
        address = addresses.get()
        for first in range(_WORKER_PROCESSES):
            start(_serve_workers, address, range(first, workers, _WORKER_PROCESSES), folder)
        stack.enter_context(dask.config.set({"daskgbm.timeouts.driver_silence": SILENCE_SECONDS}))
        client = stack.enter_context(Client(address, set_as_default=False))
        if len(wait_for_workers(client, (), workers, _START_SECONDS)) < workers:
            raise SystemExit("The simulated workers did not all start.")
        yield SimulatedCluster(client, scheduler)


def run_simulated_rank(context: WorkerContext, job: RankJob) -> MemoryPeaks:
    """Stand in for `run_rank`: report the rows, wait for the other ranks, and run the real loop over the rounds."""
    for rows in job.split_rows.values():
        context.send(RowsRead(rows))

    # The ranks meet through files, in place of XGBoost's tracker.
    folder = Path(context.worker.local_directory).parents[2] / "ranks"
    folder.mkdir(exist_ok=True)
    (folder / str(job.rank)).touch()
    while not (folder / "ready").exists():
        if job.rank == 0 and len(list(folder.iterdir())) == job.attempt.rendezvous["ranks"]:
            (folder / "ready").touch()
        context.check()
        time.sleep(_WAIT_SECONDS)

    # The workers share a process, so its memory says nothing about any one of them.
    memory_watch = SimpleNamespace(check=partial(MemoryPeaks, ram=0, vram=0))
    rank._boost(context, job, _SleepingTrainer(job.attempt.init_model), memory_watch)
    return memory_watch.check()


def start_simulated_tracker(context: WorkerContext, ranks: int) -> dict[str, int]:
    """Stand in for `start_tracker`."""
    return {"ranks": ranks}


@dataclass(frozen=True)
class _SleepingTrainer:
    """Takes `ROUND_SECONDS` for a round, and always has the same large model."""

    model_bytes: bytes

    def boost(self, iteration: int) -> Scores:
        time.sleep(ROUND_SECONDS)
        return {"train": {"logloss": 1 / (iteration + 2)}}

    def model(self) -> bytes:
        return self.model_bytes


def _run_coroutine(function: object, *arguments: object) -> None:
    logging.disable(logging.WARNING)
    gc.freeze()
    asyncio.run(function(*arguments))


async def _serve_scheduler(addresses: SimpleQueue, folder: Path) -> None:
    write = TCP.write

    async def counting_write(comm: TCP, *arguments: object, **options: object) -> int:
        global _sent_bytes
        size = await write(comm, *arguments, **options)
        _sent_bytes += size
        return size

    TCP.write = counting_write
    dask.config.set({"temporary-directory": str(folder)})
    async with Scheduler(host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0") as scheduler:
        addresses.put(scheduler.address)
        await scheduler.finished()


def _read_sent_bytes() -> int:
    return _sent_bytes


def _take_turns() -> None:
    """Run this process's jobs one at a time, except for the ranks. Hundreds of threads would fight for the GIL."""
    sys.setswitchinterval(0.1)  # Each thread that waits for the GIL wakes this often.
    turn = threading.Lock()
    unpack_job = handlers.unpack_job

    def run_in_turn(job: Callable[..., object], *arguments: object) -> object:
        with turn:
            return job(*arguments)

    def unpack_job_that_waits(*arguments: object) -> tuple[object, object]:
        job, argument = unpack_job(*arguments)
        return job if job is run_simulated_rank else partial(run_in_turn, job), argument

    handlers.unpack_job = unpack_job_that_waits


async def _serve_workers(scheduler: str, names: range, folder: Path) -> None:
    dask.config.set(WORKER_CONFIG | _QUIET_WORKERS)
    reservation._WATCH_SECONDS = 0.9  # A worker samples its own memory this often.
    _take_turns()
    options = {"nthreads": 1, "memory_limit": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = [await Worker(scheduler, name=name, local_directory=folder / str(name), **options) for name in names]
    await asyncio.gather(*(worker.finished() for worker in workers))
