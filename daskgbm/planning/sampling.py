"""How large the sampled tier's sample may be, and how long one serves."""

from dataclasses import dataclass

#: Steps of about a quarter, so that a few MiB more or less in a worker seldom change the model.
_LADDER = [round(step / 10**power, 9) for power in range(1, 7) for step in (10, 8, 6.3, 5, 4, 3.2, 2.5, 2, 1.6, 1.25)]
#: With fewer rows than this, a sample is too poor to offer unasked.
_FEWEST_ROWS = 20_000
#: Redrawing more often gained no accuracy, and half as often lost some.
_MOST_ROUNDS, _MOST_TREES = 10, 50


@dataclass(frozen=True)
class SampleFraction:
    requested: float | None = None
    #: Such as that of the run's last attempt: if it still fits, the run goes on as it would have.
    maximum: float = 1.0

    def candidates(self, rows: int) -> list[float]:
        """The largest first."""
        if self.requested is not None:
            return [self.requested]
        return [self.maximum, *(step for step in _LADDER if _FEWEST_ROWS / rows <= step < self.maximum)]


def rounds_per_sample(outputs: int) -> int:
    """The rounds that grow on one sample. Fewer with many classes: every row's leaf in each tree goes to disk."""
    return min(max(_MOST_TREES // outputs, 2), _MOST_ROUNDS)
