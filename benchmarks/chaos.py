"""Kill workers, and now and then the whole job, at seeded random moments. Exits with 1 on any wrong outcome.

Each kill picks a stage of the job at random, and then a moment within the time that the stage takes undisturbed. A
run is wrong if it fails, hangs, differs from the undisturbed run, or leaves a process or a file behind.
"""

import argparse
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import chaos_job
import psutil
from chaos_scenarios import CHECKPOINT_EVERY, Scenario, make_scenarios

from daskgbm.cluster.local import local_cluster

HANG_SECONDS = 300
#: Starting a job costs more than recovering from a kill, so a run gets many kills.
KILLS_PER_RUN = 8
#: By design, daskgbm gives up after five failures in a row without progress, so a job gets fewer such kills.
KILLS_WITHOUT_PROGRESS = 4
#: The share of the kills that hit the whole job, and not one worker.
WHOLE_JOB_SHARE = 0.15
#: How long a job's processes may take to end after the job.
EXIT_SECONDS = 1.0
#: The stages in their order within an attempt, and how often each is picked. A job has only some of them.
STAGE_WEIGHTS = {"Starting": 1, "Recovering": 1, "Surveying": 3, "Reading": 2, "Writing": 3, "Boosting": 4}
#: Only this share of the kills in boosting or writing may come late, so that most runs last for many kills.
LATE_KILL_SHARE = 0.15
_POLL_SECONDS = 0.01


@dataclass
class Outcome:
    """What happened in one run."""

    scenario: str
    #: The number of kills, by victim and stage.
    kills: Counter[tuple[str, str]] = field(default_factory=Counter)
    #: The seconds from each worker's death to the driver's retry, including the wait for a replacement.
    recovery_seconds: list[float] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class Job:
    """A `chaos_job` that runs in a process group of its own."""

    def __init__(self, scenario: Scenario, out: Path, scratch: Path) -> None:
        self.process = psutil.Popen(
            list(map(str, [sys.executable, chaos_job.__file__, *scenario.make_arguments(out)])),
            env=os.environ | {"TMPDIR": str(scratch)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        #: Each stage that has begun, with the time at which it did.
        self.stages = [("Starting", time.monotonic())]
        #: The rounds that have ended since the latest stage began.
        self.stage_rounds = 0
        #: The other lines, each with the time at which it arrived.
        self.stderr_lines: list[tuple[float, str]] = []
        self._reader = threading.Thread(target=self._read_stderr, daemon=True)
        self._reader.start()

    def _read_stderr(self) -> None:
        for line in self.process.stderr:
            if not line.startswith(chaos_job.PREFIX):
                self.stderr_lines.append((time.monotonic(), line))
            elif (event := line.removeprefix(chaos_job.PREFIX).strip()) == "round":
                self.stage_rounds += 1
            else:
                self.stage_rounds = 0
                self.stages.append((event, time.monotonic()))

    @property
    def stage(self) -> str:
        return self.stages[-1][0]

    def has_reached(self, stage: str, since: float) -> bool:
        """Return whether the job is in this stage or a later one, which it began after the time ``since``."""
        order = [*STAGE_WEIGHTS, "Saving"]
        current, began = self.stages[-1]
        return began >= since and order.index(current) >= order.index(stage)

    def has_made_progress(self, since: float) -> bool:
        """Return whether an attempt that began after the time ``since`` has completed a segment of rounds."""
        return self.has_reached("Boosting", since) and self.stage_rounds > CHECKPOINT_EVERY

    def wait_until(self, condition: Callable[[], bool]) -> bool:
        """Return whether the condition came true while the job ran. A job that hangs is killed."""
        deadline = time.monotonic() + HANG_SECONDS
        while self.process.poll() is None:
            if condition():
                return True
            if time.monotonic() > deadline:
                self.stderr_lines.append((time.monotonic(), f"The job hung in the stage {self.stage}."))
                self.kill()
            time.sleep(_POLL_SECONDS)
        return False

    def finish(self) -> list[str]:
        """Wait for the job to end, and return what went wrong."""
        self.wait_until(lambda: False)
        self._reader.join(EXIT_SECONDS)
        status = self.process.returncode
        return [f"status {status}: {''.join(line for _, line in self.stderr_lines)}"] if status else []

    def kill(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def kill_worker(self, rng: random.Random) -> bool:
        """Kill one of the workers, and return whether there was one."""
        workers = []
        for child in self.process.children():
            with suppress(psutil.Error):
                workers += [child] if "spawn_main" in " ".join(child.cmdline()) else []
        with suppress(IndexError, psutil.NoSuchProcess):
            rng.choice(workers).kill()
            return True
        return False


def run_undisturbed(root: Path, scenario: Scenario) -> dict[str, float]:
    """Write the scenario's expected output, and return the seconds that each stage takes."""
    scratch = root / f"{scenario.name}-scratch".replace(" ", "-")
    scratch.mkdir()
    job = Job(scenario, root / scenario.name, scratch)
    if problems := job.finish() + find_leftovers(scratch):
        raise SystemExit(f"The undisturbed run of the scenario {scenario.name!r} failed: {problems}")
    ends = [began for _, began in job.stages[1:]] + [time.monotonic()]
    seconds = {stage: end - began for (stage, began), end in zip(job.stages, ends, strict=True)}
    # Recovering is mostly the start of one worker.
    return seconds | {"Recovering": seconds["Starting"] / 3}


def wait_for_moment(job: Job, stage_seconds: dict[str, float], last_kill: float, rng: random.Random) -> bool:
    """Wait for a random moment of a random stage, and return whether the job still runs."""
    stages = [stage for stage in STAGE_WEIGHTS if stage in stage_seconds]
    (stage,) = rng.choices(stages, [STAGE_WEIGHTS[stage] for stage in stages])
    share = rng.random() * (1 if rng.random() < LATE_KILL_SHARE else 0.25)
    if not job.wait_until(partial(job.has_reached, stage, last_kill)):
        return False
    if job.stage not in ("Boosting", "Writing"):
        share = rng.random()
    moment = time.monotonic() + share * stage_seconds.get(job.stage, 0)
    return job.wait_until(lambda: time.monotonic() >= moment)


def run_with_kills(root: Path, scenario: Scenario, stage_seconds: dict[str, float], seed: int, number: int) -> Outcome:
    """Run the scenario while killing processes, start the job again if it was killed, and check the output."""
    rng = random.Random(f"{seed} {number}")
    outcome = Outcome(scenario.name)
    out, scratch = root / f"run-{number}", root / f"scratch-{number}"
    scratch.mkdir()

    job = Job(scenario, out, scratch)
    deaths: list[float] = []
    for _ in range(KILLS_PER_RUN):
        last_kill = deaths[-1] if deaths else 0.0
        if deaths and len(deaths) % KILLS_WITHOUT_PROGRESS == 0:
            job.wait_until(partial(job.has_made_progress, last_kill))
        if not wait_for_moment(job, stage_seconds, last_kill, rng):
            break

        stage = job.stage
        if rng.random() < WHOLE_JOB_SHARE:
            job.kill()
            outcome.kills["the whole job", stage] += 1
            outcome.recovery_seconds += measure_recoveries(job, deaths)
            job = Job(scenario, out, scratch)
            deaths = []
        else:
            moment = time.monotonic()
            if job.kill_worker(rng):
                outcome.kills["a worker", stage] += 1
                deaths.append(moment)

    outcome.problems = job.finish() + find_leftovers(scratch)
    outcome.recovery_seconds += measure_recoveries(job, deaths)
    outcome.problems = outcome.problems or scenario.find_differences(out, root / scenario.name)
    if not outcome.problems:
        shutil.rmtree(out)
        scratch.rmdir()
    return outcome


def measure_recoveries(job: Job, deaths: list[float]) -> list[float]:
    retries = [moment for moment, line in job.stderr_lines if " Continuing " in line]
    return [moment - before[-1] for moment in retries if (before := [death for death in deaths if death < moment])]


def find_leftovers(scratch: Path) -> list[str]:
    """Return the processes and the scratch files that a job has left behind."""
    deadline = time.monotonic() + EXIT_SECONDS
    while True:
        is_last_look = time.monotonic() > deadline
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                processes += [process] if process.environ().get("TMPDIR") == str(scratch) else []
        leftovers = [f"left behind: {leftover}" for leftover in (*processes, *scratch.iterdir())]
        if is_last_look or not leftovers:
            return leftovers
        time.sleep(EXIT_SECONDS / 10)


def count_kills(outcomes: list[Outcome]) -> int:
    return sum(outcome.kills.total() for outcome in outcomes)


def print_totals(outcomes: list[Outcome], seconds: float) -> None:
    by_scenario = defaultdict(list)
    for outcome in outcomes:
        by_scenario[outcome.scenario].append(outcome)

    print(f"\n{'scenario':<15}{'runs':>5}{'wrong':>7}{'worker kills':>14}{'job kills':>11}  kills by stage")
    for name, runs in [*sorted(by_scenario.items()), ("all", outcomes)]:
        kills = [kill for run in runs for kill in run.kills.elements()]
        victims = Counter(victim for victim, _ in kills)
        stages = ", ".join(f"{stage} {count}" for stage, count in Counter(stage for _, stage in kills).most_common())
        wrong = sum(bool(run.problems) for run in runs)
        print(f"{name:<15}{len(runs):>5}{wrong:>7}{victims['a worker']:>14}{victims['the whole job']:>11}  {stages}")

    print(f"\n{count_kills(outcomes)} kills took {seconds:.0f} s.")
    if recoveries := [seconds for outcome in outcomes for seconds in outcome.recovery_seconds]:
        median = statistics.median(recoveries)
        print(f"From a worker's death to the next attempt: median {median:.1f} s, at most {max(recoveries):.1f} s.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data, and for the runs that go wrong")
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2, help="how many jobs run side by side")
    parser.add_argument("--only", nargs="+", metavar="WORD", help="run the scenarios whose names hold a word")
    options = parser.parse_args()
    root = options.folder.resolve() / f"chaos-{os.getpid()}"
    root.mkdir(parents=True)

    outcomes: list[Outcome] = []
    with local_cluster("cpu", 1, lean=True) as client, ThreadPoolExecutor(options.jobs) as pool:
        scenarios = make_scenarios(options.folder.resolve(), client)
        scenarios = [scenario for scenario in scenarios if any(word in scenario.name for word in options.only or [""])]
        stage_seconds = list(pool.map(partial(run_undisturbed, root), scenarios))

        began = time.monotonic()
        running = set()
        while running or count_kills(outcomes) < options.kills:
            while len(running) < options.jobs and count_kills(outcomes) < options.kills:
                number = len(outcomes) + len(running)
                index = number % len(scenarios)
                running.add(
                    pool.submit(run_with_kills, root, scenarios[index], stage_seconds[index], options.seed, number)
                )
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for run in done:
                outcomes.append(outcome := run.result())
                print(
                    f"{outcome.scenario}, {count_kills(outcomes)} kills so far: {outcome.problems or 'right'}",
                    flush=True,
                )

    print_totals(outcomes, time.monotonic() - began)
    return int(any(outcome.problems for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
