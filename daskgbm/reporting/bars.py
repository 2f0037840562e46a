"""The bar of the stage under way: on a terminal, in a notebook, or nowhere. It leaves nothing behind."""

import sys
import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from daskgbm.views.pages import format_duration, render_html

_REFRESH_SECONDS = 0.25


class Bar:
    """Shows nothing."""

    def show(self, stage: str, done: int, total: int, detail: str, left: float | None) -> None:
        """``left`` is in seconds."""

    def hide(self) -> None:
        pass


def suitable_bar() -> Bar:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if getattr(shell, "kernel", None) is not None:
        return NotebookBar()
    console = Console(stderr=True, force_jupyter=False, soft_wrap=True)
    return TerminalBar(console) if console.is_terminal else Bar()


class TerminalBar(Bar):
    def __init__(self, console: Console) -> None:
        self._bars = Progress(
            TextColumn("{task.description:10}"),
            BarColumn(18),
            TaskProgressColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            TextColumn("{task.fields[left]}", style="dim"),
            console=console,
            refresh_per_second=1 / _REFRESH_SECONDS,
            transient=True,
            # Lines that are printed meanwhile go above the bar, unless they are for a file or a pipe.
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self._bars.add_task("", detail="", left="")

    def show(self, stage: str, done: int, total: int, detail: str, left: float | None) -> None:
        words = "" if left is None else f"{format_duration(left)} left"
        self._bars.update(self._task, description=stage, completed=done, total=total or 1, detail=detail, left=words)
        if not self._bars.live.is_started:
            self._bars.start()

    def hide(self) -> None:
        if self._bars.live.is_started:
            self._bars.stop()


class NotebookBar(Bar):
    """An output that is rewritten in place, which needs no widgets."""

    def __init__(self) -> None:
        self._output: Any = None
        self._stage, self._due = "", 0.0

    def show(self, stage: str, done: int, total: int, detail: str, left: float | None) -> None:
        if stage != self._stage or time.monotonic() >= self._due:
            self._stage, self._due = stage, time.monotonic() + _REFRESH_SECONDS
            self._draw(
                {
                    "text/html": render_html(
                        "progress.html", stage=stage, done=done, total=total, detail=detail, left=left
                    )
                }
            )

    def hide(self) -> None:
        if self._output is not None:
            self._draw({"text/html": ""})

    def _draw(self, content: dict[str, str]) -> None:
        from IPython.display import display

        if self._output is None:
            self._output = display(content, raw=True, display_id=True)
        else:
            self._output.update(content, raw=True)
