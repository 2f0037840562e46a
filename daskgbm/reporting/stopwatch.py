"""Measuring the time that a run spends in each stage."""

import time

from daskgbm.events import Listener


class Stopwatch(Listener):
    """A listener that adds up the seconds of each stage. It lives on the driver, across all attempts of a run."""

    def __init__(self) -> None:
        #: The seconds of the stages that have ended, in the order in which the stages first began. The keys are the
        #: stages' labels in lower case, and are stored in run.json.
        self.seconds: dict[str, float] = {}
        self._stage = "Starting"
        self._stage_start_time = time.monotonic()

    def begin(self, stage: str, total: int) -> None:
        self.seconds = self.seconds_so_far()
        self._stage = stage
        self._stage_start_time = time.monotonic()

    def seconds_so_far(self) -> dict[str, float]:
        """Return the seconds of each stage, including the stage that is under way."""
        stage = self._stage.lower()
        stage_seconds = self.seconds.get(stage, 0) + time.monotonic() - self._stage_start_time
        return self.seconds | {stage: round(stage_seconds, 3)}
