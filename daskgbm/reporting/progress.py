"""A progress bar where someone is watching, and the lines that the user asked for anywhere."""

import time
from collections.abc import Mapping, Sequence
from types import TracebackType

from daskgbm.events import Listener, Scores
from daskgbm.planning.plan import Plan, render_plan
from daskgbm.reporting.bars import suitable_bar
from daskgbm.text import format_count

#: The pace of a shorter time says little.
_PACE_SECONDS = 1.0


def describe(scores: Scores) -> str:
    return "\t".join(f"{name}-{metric}:{value:.5f}" for name, own in scores.items() for metric, value in own.items())


class ProgressDisplay(Listener):
    def __init__(self, *, every: int = 0, show_plan: bool = False) -> None:
        self._every, self._show_plan, self._bar = every, show_plan, suitable_bar()
        self._stage, self._total, self._done = "", 0, 0
        #: When the stage began, and how far it was by then.
        self._began, self._at_first = 0.0, 0

    def __enter__(self) -> "ProgressDisplay":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._bar.hide()

    def planned(self, plan: Plan) -> None:
        if self._show_plan:
            self._bar.hide()
            print(render_plan(plan, columns=False), end="\n\n", flush=True)

    def begin(self, stage: str, total: int) -> None:
        self._stage, self._total, self._done, self._at_first, self._began = stage, total, 0, 0, time.monotonic()
        self._show("")

    def advance(self, steps: int) -> None:
        self._done += steps
        self._show("")

    def boosted(self, iteration: int, rounds: int, scores: Scores) -> None:
        if not self._done:  # A resumed run starts further on.
            self._at_first = iteration
        self._done = iteration + 1
        self._show(f"{self._done}/{rounds}  {describe(scores).rpartition(chr(9))[2]}")
        if self._every and scores and (iteration % self._every == 0 or iteration + 1 == rounds):
            print(f"[{iteration}]\t{describe(scores)}", flush=True)

    def _show(self, detail: str) -> None:
        seconds, steps = time.monotonic() - self._began, self._done - self._at_first
        left = seconds * max(self._total - self._done, 0) / steps if steps and seconds >= _PACE_SECONDS else None
        self._bar.show(self._stage, self._done, self._total, detail, left)


def summarize_result(rounds: int, rows: int, history: Mapping[str, Mapping[str, Sequence[float]]]) -> str:
    """One line on a finished model of ``rounds`` rounds."""
    scores = {name: {metric: values[rounds - 1] for metric, values in own.items()} for name, own in history.items()}
    return f"Trained {format_count(rounds, 'round')} on {format_count(rows, 'row')}. {describe(scores).expandtabs(1)}".strip()
