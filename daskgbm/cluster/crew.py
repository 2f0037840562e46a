"""The driver's side of a run: claiming workers, giving them jobs, and noticing when one is lost."""

import asyncio
import pickle
import queue
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from types import TracebackType
from typing import Any, TypeVar

import cloudpickle
from distributed import Client

from daskgbm.cluster import desk
from daskgbm.cluster.desk import Desk, Done, Failed
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.events import notice

A = TypeVar("A")
R = TypeVar("R")

#: How long to wait for a cluster's first worker.
START_SECONDS = 60.0
#: After an error that may only echo another worker's, how long to wait for the first cause.
_ECHO_SECONDS = 5.0
_LEAVE_SECONDS = 10.0


class WorkerLost(DaskGBMError):
    pass


@dataclass(frozen=True)
class Member:
    address: str
    name: str
    host: str


@dataclass(frozen=True)
class _Lost:
    reason: str


class Crew:
    """All the workers of a cluster, held for one run. Leaving the block stops their jobs and clears them."""

    def __init__(self, client: Client, scratch: str | None = None) -> None:
        self.client, self._scratch = client, scratch
        self.members: list[Member] = []
        self._run = uuid.uuid4().hex
        self._inbox: queue.SimpleQueue[tuple[Member, object]] = queue.SimpleQueue()
        self._polls: list[Future[None]] = []
        self._lost: set[Member] = set()
        #: For what the jobs rely on until they have stopped.
        self.afterwards = ExitStack()

    def __enter__(self) -> "Crew":
        try:
            # Every run claims in the same order, so two runs cannot each hold what the other waits for.
            for member in self._roll_call():
                self._claim(member)
        except BaseException:
            self._leave()
            raise
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        with self.afterwards:
            self._leave()

    def everyone(self, job: Callable[[Desk, A], R], argument: A) -> list[R]:
        return list(self.run(job, {member.address: argument for member in self.members}).values())

    def run(
        self,
        job: Callable[[Desk, A], R],
        arguments: Mapping[str, A],
        on_news: Callable[[Any], None] = lambda news: None,
    ) -> dict[str, R]:
        """Run ``job`` on each addressed worker at once. After an error, the crew is of no further use."""
        tasks = [
            self.client.submit(
                desk.work,
                self._run,
                cloudpickle.dumps((job, argument)),
                key=f"daskgbm-{job.__name__.strip('_')}-{uuid.uuid4().hex}",
                workers=[address],
                retries=0,
            )
            for address, argument in arguments.items()
        ]
        results: dict[str, R] = {}
        try:
            while len(results) < len(arguments):
                member, news = self._receive()
                if isinstance(news, Done):
                    results[member.address] = news.value
                elif isinstance(news, Failed | _Lost):
                    if member.address in arguments:
                        raise self._first_cause(member, news, set(arguments) - set(results))
                elif news is not None:
                    on_news(news)
                for task in tasks:
                    if task.status in ("error", "cancelled"):
                        raise DaskGBMError(
                            f"A task could not run: {task.exception() if task.status == 'error' else task.status}"
                        )
        finally:
            for task in tasks:
                task.release()
        return {address: results[address] for address in arguments}

    def _roll_call(self) -> list[Member]:
        deadline = time.monotonic() + START_SECONDS
        # Without n_workers, Dask lists only the first few.
        while not (workers := self.client.scheduler_info(n_workers=-1)["workers"]):
            if time.monotonic() > deadline:
                raise DaskGBMError(f"The cluster has had no workers for {START_SECONDS:.0f} s.")
            time.sleep(0.1)
        members = (Member(address, str(info["name"]), info["host"]) for address, info in workers.items())
        return sorted(members, key=lambda member: (member.host, len(member.name), member.name, member.address))

    def _claim(self, member: Member) -> None:
        told = False
        while True:
            try:
                if self.client.run(desk.claim, self._run, self._scratch, workers=[member.address])[member.address]:
                    break
            except ImportError as error:
                raise InputError(f"Worker {member.name} needs daskgbm installed: {error}") from error
            if not told:
                notice("Waiting for another daskgbm run on this cluster to end.")
                told = True
            time.sleep(1)
        self.members.append(member)
        self._polls.append(self._spawn(self._poll(member)))

    def _spawn(self, coroutine: Any) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(coroutine, self.client.loop.asyncio_loop)  # type: ignore[union-attr]

    async def _ask(self, member: Member, request: str) -> list[object] | _Lost:
        """Through the scheduler, because a client often cannot reach the workers themselves."""
        message = {"op": desk.HANDLER, "run": self._run, "request": request}
        try:
            scheduler: Any = self.client.scheduler
            answers = await scheduler.broadcast(msg=message, workers=[member.address], on_error="ignore")
        except (OSError, RuntimeError, AttributeError) as error:
            return _Lost(f"the scheduler is out of reach ({error})")
        if member.address not in answers:
            return _Lost("its connection closed")
        if answers[member.address] is None:
            return _Lost("it was restarted, or gave the run up")
        news: list[object] = pickle.loads(answers[member.address])
        return news

    async def _poll(self, member: Member) -> None:
        """Collects the member's news, and thereby renews its lease, whatever the driver's thread is doing."""
        while not isinstance(answer := await self._ask(member, "poll"), _Lost):
            for news in answer:
                self._inbox.put((member, news))
            await asyncio.sleep(0.02)
        self._lost.add(member)
        self._inbox.put((member, answer))

    def _receive(self) -> tuple[Member, object]:
        try:
            return self._inbox.get(timeout=desk.POLL_SECONDS)
        except queue.Empty:
            present = self.client.nthreads()
            for member in self.members:
                if member.address not in present and member not in self._lost:
                    self._lost.add(member)
                    return member, _Lost("it left the cluster")
            return self.members[0], None

    def _first_cause(self, member: Member, news: Failed | _Lost, pending: set[str]) -> DaskGBMError:
        """When one rank fails, its peers fail too, and their errors may arrive first."""
        failures, deadline = [(member, news)], time.monotonic() + _ECHO_SECONDS
        pending.discard(member.address)
        while pending and all(_is_echo(failure) for _, failure in failures) and time.monotonic() < deadline:
            other, more = self._receive()
            if isinstance(more, Done | Failed | _Lost) and other.address in pending:
                pending.discard(other.address)
                failures += [] if isinstance(more, Done) else [(other, more)]
        member, news = min(failures, key=lambda pair: _is_echo(pair[1]))
        if isinstance(news, _Lost):
            return WorkerLost(f"Worker {member.name} was lost: {news.reason}.")
        if news.error is not None:
            return news.error
        error = DaskGBMError(f"Worker {member.name} failed: {news.summary}")
        error.add_note(news.trace)
        return error

    def _leave(self) -> None:
        for poll in self._polls:
            poll.cancel()
        present = [member for member in self.members if member not in self._lost]
        deadline = time.monotonic() + _LEAVE_SECONDS
        # A desk that is not reached clears itself when its lease runs out.
        for farewell in [self._spawn(self._ask(member, "leave")) for member in present]:
            with suppress(TimeoutError):
                farewell.result(max(0.0, deadline - time.monotonic()))
            farewell.cancel()


def _is_echo(failure: Failed | _Lost) -> bool:
    return isinstance(failure, Failed) and failure.error is None and "collective" in failure.trace
