"""Showing a job's progress: a bar if someone is watching, and printed lines if the user has asked for them."""

import time
from collections.abc import Callable

from daskgbm.events import Listener, ScoreHistory, Scores
from daskgbm.planning.plan import Plan, render_plan
from daskgbm.reporting.bars import create_bar
from daskgbm.text import format_count

#: A stage must run this long before its pace is good enough for an estimate of the time left.
_MIN_SECONDS_FOR_ESTIMATE = 1.0


class ProgressDisplay(Listener):
    """A listener that draws the progress bar. It lives on the driver, and erases the bar when its ``with`` block ends.

    Args:
        every: Print the metrics at this interval of rounds, and after the last round. With 0, print no metrics.
        print_plan: A function that is given the text of each plan before training starts.
    """

    def __init__(self, *, every: int = 0, print_plan: Callable[[str], None] | None = None) -> None:
        self._print_period = every
        self._print_plan = print_plan
        self._bar = create_bar()

        self._stage = ""
        self._total_steps = 0
        self._done_steps = 0
        self._stage_start_time = 0.0
        #: The rounds that a resumed run or a retry had done before this stage. They do not count toward the pace.
        self._resumed_steps = 0

    def __enter__(self) -> "ProgressDisplay":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._bar.hide()

    def planned(self, plan: Plan) -> None:
        if self._print_plan is not None:
            self._bar.hide()
            self._print_plan(render_plan(plan, columns=False))

    def begin(self, stage: str, total: int) -> None:
        self._stage = stage
        self._total_steps = total
        self._done_steps = 0
        self._resumed_steps = 0
        self._stage_start_time = time.monotonic()
        self._show_bar()

    def advance(self, steps: int) -> None:
        self._done_steps += steps
        self._show_bar()

    def boosted(self, iteration: int, rounds: int, scores: Scores) -> None:
        if not self._done_steps:
            self._resumed_steps = iteration
        self._done_steps = iteration + 1

        score_texts = _format_scores(scores)
        last_score = score_texts[-1] if score_texts else ""
        self._show_bar(f"{self._done_steps}/{rounds}  {last_score}")

        if self._print_period and scores and (iteration % self._print_period == 0 or iteration + 1 == rounds):
            print(f"[{iteration}]\t" + "\t".join(score_texts), flush=True)

    def _show_bar(self, detail: str = "") -> None:
        self._bar.show(
            self._stage,
            done=self._done_steps,
            total=self._total_steps,
            detail=detail,
            seconds_left=self._estimate_seconds_left(),
        )

    def _estimate_seconds_left(self) -> float | None:
        elapsed_seconds = time.monotonic() - self._stage_start_time
        timed_steps = self._done_steps - self._resumed_steps
        if not timed_steps or elapsed_seconds < _MIN_SECONDS_FOR_ESTIMATE:
            return None
        return elapsed_seconds * max(self._total_steps - self._done_steps, 0) / timed_steps


def summarize_result(rounds: int, rows: int, history: ScoreHistory) -> str:
    """Return one line about a finished model of ``rounds`` rounds, with the scores of the model's last round."""
    scores = {
        eval_set: {metric: values[rounds - 1] for metric, values in metrics.items()}
        for eval_set, metrics in history.items()
    }
    headline = f"Trained {format_count(rounds, 'round')} on {format_count(rows, 'row')}."
    return " ".join([headline, *_format_scores(scores)])


def _format_scores(scores: Scores) -> list[str]:
    """Return each score as XGBoost prints it, such as ``valid-rmse:0.12345``."""
    return [
        f"{eval_set}-{metric}:{value:.5f}" for eval_set, metrics in scores.items() for metric, value in metrics.items()
    ]
