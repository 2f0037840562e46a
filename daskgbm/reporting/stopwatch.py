"""Where a run's time goes."""

import time

from daskgbm.events import Listener


class Stopwatch(Listener):
    def __init__(self) -> None:
        #: By stage, in the order in which they first came.
        self.seconds: dict[str, float] = {}
        self._stage, self._began = "Starting", time.monotonic()

    def begin(self, stage: str, total: int) -> None:
        self.seconds, self._stage, self._began = self.so_far(), stage, time.monotonic()

    def so_far(self) -> dict[str, float]:
        stage = self._stage.lower()
        return self.seconds | {stage: round(self.seconds.get(stage, 0) + time.monotonic() - self._began, 3)}
