"""A worker's reservation and its states, driven by requests. There is no cluster, and the clock is fake."""

import asyncio
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from distributed import Status

from daskgbm.cluster import handlers, peers
from daskgbm.cluster.failure import JobFailure
from daskgbm.cluster.handlers import Request, answer_request
from daskgbm.cluster.lifecycle import Lifecycle, State
from daskgbm.cluster.reservation import JobResult, Reservation, WorkerPaused
from daskgbm.cluster.stopping import Action, Blocking, SilenceWatchdog, StopWatchdog
from daskgbm.cluster.timeouts import Timeouts
from tests.faults import wait_for

BLOCKED_IN_NCCL = Blocking(lambda: False, uses_nccl=True, holds_much_memory=True)


def make_worker(folder, nanny=None):
    return SimpleNamespace(
        address="fake", name="w", local_directory=folder, nanny=nanny, status=Status.running, handlers={}
    )


class FakeDriver:
    """Reserves a fake worker, and makes the requests that a `WorkerPool` would make."""

    def __init__(self, runner, worker, timeouts):
        self.runner = runner
        self.worker = worker
        self.now = 0.0
        self.exit_codes = []
        self.closed = []
        self.unblock = threading.Event()

        async def reserve():
            return Reservation(
                "pool", worker, None, timeouts, clock=lambda: self.now, exit_process=self.exit_codes.append
            )

        self.reservation = runner.run(reserve())
        self.context = self.reservation.context

    @property
    def state(self):
        return self.reservation.lifecycle.state

    def ask(self, request, pool_id="pool"):
        return self.runner.run(answer_request(self.reservation, pool_id, request))

    def release(self, request=Request.RELEASE):
        wait_for(lambda: self.ask(request) != [])
        (state,) = self.ask(request)
        return state

    def add_resource(self, name):
        return self.context.get_or_create(name, lambda: SimpleNamespace(close=lambda: self.closed.append(name)))

    def start_job(self, job):
        threading.Thread(target=self.reservation.run_job, args=(job, None)).start()

    def start_blocked_job(self, blocking):
        started = threading.Event()

        def block(context, argument):
            context.blocking = blocking
            started.set()
            self.unblock.wait()

        self.start_job(block)
        assert started.wait(60)


@pytest.fixture
def reserve(tmp_path):
    """Gives a function that reserves a worker. Its keywords are the worker's nanny and any timeouts."""
    drivers = []
    with asyncio.Runner() as runner:

        def reserve(nanny=None, **timeouts):
            drivers.append(FakeDriver(runner, make_worker(tmp_path, nanny), Timeouts(**timeouts)))
            return drivers[-1]

        yield reserve
        for driver in drivers:
            driver.unblock.set()
            driver.release()


def test_the_state_only_moves_forward():
    lifecycle = Lifecycle()
    seen = []
    for state in (State.RELEASED, State.FINISHING, State.STOPPING, State.FINISHING, State.STUCK, State.STOPPING):
        lifecycle.move_to(state)
        seen.append(lifecycle.state)
    assert seen == [State.ACTIVE, State.FINISHING, State.STOPPING, State.STOPPING, State.STUCK, State.STUCK]


def test_a_poll_brings_the_messages_of_a_job_and_then_its_result(reserve):
    def double(context, number):
        context.send("working")
        return 2 * number

    driver = reserve()
    driver.reservation.run_job(double, 21)
    assert driver.ask(Request.POLL) == ["working", JobResult(42)]
    assert driver.state is State.ACTIVE


def test_a_release_answers_the_poll_that_is_waiting(reserve):
    """Otherwise the poll would keep a connection of the scheduler's busy after the run."""
    driver = reserve()
    poll = driver.runner.get_loop().create_task(answer_request(driver.reservation, "pool", Request.POLL, 3600))

    driver.release()
    assert driver.runner.run(asyncio.wait_for(poll, 30)) == []


def test_a_worker_that_sends_promptly_does_not_hold_a_long_poll(reserve):
    driver = reserve()
    driver.context.send_promptly()
    driver.context.send("snapshot")
    poll = answer_request(driver.reservation, "pool", Request.POLL, 3600)
    assert driver.runner.run(asyncio.wait_for(poll, 30)) == ["snapshot"]


def test_a_job_that_is_asked_to_finish_can_still_send(reserve):
    driver = reserve()
    assert not driver.context.should_finish

    driver.ask(Request.FINISH)
    driver.reservation.run_job(lambda context, argument: context.send(context.should_finish), None)
    assert driver.ask(Request.POLL) == [True, JobResult(None)]


@pytest.mark.parametrize(("release", "will_retry"), [(Request.RELEASE, False), (Request.RELEASE_FOR_RETRY, True)])
def test_a_release_closes_the_newest_resource_first_and_removes_the_scratch(reserve, tmp_path, release, will_retry):
    driver = reserve()
    assert driver.add_resource("spill") is driver.add_resource("spill")
    driver.add_resource("matrices")
    assert list(tmp_path.iterdir()) == [driver.context.scratch_dir]

    assert driver.release(release) is State.RELEASED
    assert driver.closed == ["matrices", "spill"]
    assert driver.context.will_retry == will_retry
    assert not list(tmp_path.iterdir())
    assert driver.ask(Request.POLL) is None


def test_resources_stay_open_until_the_job_has_stopped(reserve):
    driver = reserve()
    driver.add_resource("matrices")
    driver.start_blocked_job(None)

    assert driver.ask(Request.RELEASE) == []
    assert (driver.state, driver.closed) == (State.STOPPING, [])

    driver.unblock.set()
    assert (driver.release(), driver.closed) == (State.RELEASED, ["matrices"])


def test_a_job_that_arrives_after_the_release_is_not_run(reserve):
    driver = reserve()
    driver.release()
    calls = []
    driver.reservation.run_job(lambda context, argument: calls.append(argument), None)
    assert not calls


def test_the_requests_of_an_earlier_pool_change_nothing(reserve):
    driver = reserve()
    assert driver.ask(Request.POLL, pool_id="earlier") is None
    assert driver.ask(Request.RELEASE, pool_id="earlier") == [State.RELEASED]
    assert driver.state is State.ACTIVE


def test_a_worker_is_claimed_by_one_pool_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(handlers, "_reservations", {})
    monkeypatch.setattr(peers, "_local_workers", {})
    worker = make_worker(tmp_path)

    async def release(pool_id):
        while not handlers._reservations[worker.address].lifecycle.has_ended:
            await worker.handlers[handlers.OPERATION](pool_id, Request.RELEASE.value)

    async def claim_in_turn():
        assert handlers.claim("first", None, Timeouts(), worker) is not None
        assert handlers.claim("second", None, Timeouts(), worker) is None
        await release("first")
        assert handlers.claim("second", None, Timeouts(), worker) is not None
        await release("second")

    asyncio.run(claim_in_turn())


def test_a_worker_whose_driver_is_silent_cleans_up_by_itself(reserve):
    driver = reserve(driver_silence=0.5)
    driver.add_resource("matrices")
    driver.now = 0.75
    wait_for(lambda: driver.state is State.RELEASED)
    assert (driver.closed, driver.context.will_retry) == (["matrices"], False)


def test_a_reported_failure_reaches_the_driver_before_the_job_cleans_up(reserve):
    cleaning_up = threading.Event()

    def fail(context, argument):
        context.report_failure(RuntimeError("the first cause"))
        cleaning_up.set()

    driver = reserve(failure_delivery=600)
    driver.start_job(fail)
    messages = []
    while not messages:
        assert not cleaning_up.is_set()
        messages = driver.ask(Request.POLL)
    assert isinstance(messages[0], JobFailure)
    assert messages[0].summary == "RuntimeError: the first cause"

    wait_for(lambda: driver.ask(Request.POLL) is not None and cleaning_up.is_set())


def test_a_paused_worker_says_for_how_long_it_has_been_paused(reserve):
    driver = reserve()
    driver.worker.status = Status.paused
    driver.now = 7.0
    assert driver.ask(Request.POLL) == [WorkerPaused(7.0)]


def test_a_job_that_does_not_stop_makes_a_worker_with_a_nanny_end_its_process(reserve, tmp_path):
    driver = reserve(nanny="nanny", stop=0)
    driver.add_resource("matrices")
    driver.start_blocked_job(BLOCKED_IN_NCCL)

    assert driver.release() is State.RESTARTING
    wait_for(lambda: driver.exit_codes == [1])
    assert not driver.reservation.lifecycle.has_ended
    assert (driver.closed, list(tmp_path.iterdir())) == ([], [])


def test_a_job_that_does_not_stop_leaves_a_worker_without_a_nanny_stuck(reserve):
    driver = reserve(stop=0)
    driver.add_resource("matrices")
    driver.start_blocked_job(BLOCKED_IN_NCCL)

    assert driver.release() is State.STUCK
    assert driver.reservation.lifecycle.has_ended
    assert (driver.closed, driver.exit_codes) == ([], [])


def test_a_small_deadlocked_job_is_abandoned_and_its_resources_are_freed(reserve):
    driver = reserve(nanny="nanny", deadlock=0)
    driver.add_resource("matrices")
    driver.start_blocked_job(Blocking(lambda: True, uses_nccl=False, holds_much_memory=False))

    assert driver.release() is State.RELEASED
    assert (driver.closed, driver.exit_codes) == (["matrices"], [])


def test_a_resource_that_cannot_be_closed_restarts_the_worker(reserve):
    driver = reserve(nanny="nanny")
    driver.context.get_or_create("matrices", lambda: SimpleNamespace(close=lambda: 1 / 0))

    assert driver.release() is State.RESTARTING
    wait_for(lambda: driver.exit_codes == [1])


def test_the_silence_of_a_driver_does_not_include_the_time_that_the_worker_was_suspended():
    clock = SimpleNamespace(now=0)
    watchdog = SilenceWatchdog(3, lambda: clock.now)

    def has_expired_after(*gaps):
        for gap in gaps:
            clock.now += gap
            has_expired = watchdog.has_expired()
        return has_expired

    assert not has_expired_after(1, 1, 1)
    watchdog.reset()
    assert not has_expired_after(1, 1000, 1, 1)
    assert has_expired_after(1)


@pytest.mark.parametrize(
    ("uses_nccl", "deadlocked", "large", "computing", "will_retry", "expected"),
    [
        (True, False, True, True, True, (5, Action.RESTART)),
        (True, False, True, False, False, (5, Action.RESTART)),
        (False, False, False, False, False, (5, Action.RESTART)),
        (False, False, False, False, True, (30, Action.RESTART)),
        (False, False, True, True, False, None),
        (False, True, False, False, True, (2, Action.ABANDON)),
        (False, True, True, False, True, (2, Action.RESTART)),
    ],
)
def test_when_a_rank_that_does_not_stop_is_given_up(uses_nccl, deadlocked, large, computing, will_retry, expected):
    watchdog = StopWatchdog(Timeouts(), will_retry=will_retry)
    blocking = Blocking(lambda: deadlocked, uses_nccl, large)
    verdicts = ((now, watchdog.judge(blocking, now, now if computing else 7.0)) for now in range(1000))
    assert next(((now, action) for now, action in verdicts if action is not Action.WAIT), None) == expected


@pytest.mark.slow
def test_a_rank_does_not_import_the_drivers_pool():
    program = "import sys, daskgbm.training.worker.rank; assert 'daskgbm.cluster.pool' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
