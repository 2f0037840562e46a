"""Progress bars on a terminal, and the lines that the user asked for anywhere."""

from collections.abc import Mapping, Sequence
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from daskgbm.errors import counted
from daskgbm.events import Listener, Scores
from daskgbm.planning.plan import Plan, render


def describe(scores: Scores) -> str:
    return "\t".join(f"{name}-{metric}:{value:.5f}" for name, own in scores.items() for metric, value in own.items())


class Display(Listener):
    """Draws on standard error, and only if that is a terminal."""

    def __init__(self, *, every: int = 0, show_plan: bool = False) -> None:
        self._every, self._show_plan = every, show_plan
        console = Console(stderr=True, force_jupyter=False)
        self._visible = console.is_terminal
        self._bars = Progress(
            TextColumn("{task.description:10}"),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.fields[detail]}", markup=False),
            console=console,
            refresh_per_second=4,
            transient=True,
        )
        self._stage: tuple[str, TaskID] | None = None

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._end()

    def planned(self, plan: Plan) -> None:
        self._end()
        if self._show_plan:
            print(render(plan, columns=False), end="\n\n", flush=True)

    def begin(self, stage: str, total: int) -> None:
        self._end()
        self._stage = stage, self._bars.add_task(stage, total=total, detail="")
        if self._visible:
            self._bars.start()

    def advance(self, steps: int) -> None:
        if self._stage is not None:
            self._bars.advance(self._stage[1], steps)

    def boosted(self, iteration: int, rounds: int, scores: Scores) -> None:
        if self._stage is None or self._stage[0] != "Boosting":
            self.begin("Boosting", rounds)
        assert self._stage is not None
        detail = f"{iteration + 1}/{rounds} {describe(scores).rpartition(chr(9))[2]}"
        self._bars.update(self._stage[1], completed=iteration + 1, detail=detail)
        if self._every and scores and (iteration % self._every == 0 or iteration + 1 == rounds):
            print(f"[{iteration}]\t{describe(scores)}", flush=True)

    def _end(self) -> None:
        if self._stage is not None:
            if self._visible:
                self._bars.stop()
            self._bars.remove_task(self._stage[1])
            self._stage = None


def summary(rounds: int, rows: int, history: Mapping[str, Mapping[str, Sequence[float]]]) -> str:
    """One line on a finished model of ``rounds`` rounds."""
    scores = {name: {metric: values[rounds - 1] for metric, values in own.items()} for name, own in history.items()}
    return f"Trained {counted(rounds, 'round')} on {counted(rows, 'row')}. {describe(scores).expandtabs(1)}".strip()
