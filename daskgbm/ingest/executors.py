"""Running a function over a few items in parallel: on reserved workers, on any workers, or in this process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import dask
from distributed import Client

from daskgbm.cluster.pool import WorkerPool
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.errors import DaskGBMError

T = TypeVar("T")


class Executor(Protocol):
    """Somewhere to run the functions that touch the user's files, which the driver may be unable to reach."""

    @property
    def parallelism(self) -> int:
        """The number of items that can be worked on at once."""

    def map(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Return the function's result for each item, in order."""


@dataclass(frozen=True)
class PoolExecutor:
    """Runs on the workers that are reserved for an attempt. It takes at most one item for each worker."""

    pool: WorkerPool

    @property
    def parallelism(self) -> int:
        return len(self.pool.workers)

    def map(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        workers = self.pool.workers[: len(items)]
        calls = {worker.address: partial(function, item) for worker, item in zip(workers, items, strict=True)}
        return list(self.pool.run(_call_function, calls).values())


@dataclass(frozen=True)
class ClientExecutor:
    """Runs ordinary Dask tasks, or runs in this process if there is no client. Prediction reserves no workers."""

    client: Client | None

    @property
    def parallelism(self) -> int:
        threads = sum(self.client.nthreads().values()) if self.client else dask.system.cpu_count()
        return max(1, int(threads))

    def map(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        if self.client is None:
            return [function(item) for item in items]
        futures = [self.client.submit(return_errors, partial(function, item), pure=False) for item in items]
        return [raise_if_error(outcome) for outcome in self.client.gather(futures)]


def return_errors(task: Callable[..., T], *arguments: Any) -> T | DaskGBMError:
    """Run a task on a worker, and return an error instead of raising it, which Dask would log with a traceback."""
    try:
        return task(*arguments)
    except DaskGBMError as error:
        return type(error)(str(error))


def raise_if_error(outcome: T | DaskGBMError) -> T:
    """Unwrap what `return_errors` returned."""
    if isinstance(outcome, DaskGBMError):
        raise outcome
    return outcome


def _call_function(context: WorkerContext, call: Callable[[], T]) -> T:
    return call()
