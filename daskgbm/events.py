"""What a run tells the outside while it works."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from daskgbm.planning.plan import Plan

#: One round's metrics: eval set -> metric -> value.
Scores = Mapping[str, Mapping[str, float]]


def notice(message: str) -> None:
    """Tell the user of a choice made for them. Warning level, so that it shows with no logging set up."""
    logging.getLogger("daskgbm").warning("%s", message)


class Listener:
    """Receives a run's progress. This one ignores it."""

    def planned(self, plan: "Plan") -> None:
        """Training is about to follow this plan."""

    def begin(self, stage: str, total: int) -> None:
        """A stage of ``total`` steps starts, and the one before it is over."""

    def advance(self, steps: int) -> None:
        """The current stage is ``steps`` further."""

    def boosted(self, iteration: int, rounds: int, scores: Scores) -> None:
        """One of ``rounds`` rounds is complete."""


class CompositeListener(Listener):
    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._listeners = listeners

    def planned(self, plan: "Plan") -> None:
        for listener in self._listeners:
            listener.planned(plan)

    def begin(self, stage: str, total: int) -> None:
        for listener in self._listeners:
            listener.begin(stage, total)

    def advance(self, steps: int) -> None:
        for listener in self._listeners:
            listener.advance(steps)

    def boosted(self, iteration: int, rounds: int, scores: Scores) -> None:
        for listener in self._listeners:
            listener.boosted(iteration, rounds, scores)
