"""How large the sampled tier's sample may be, and how many rounds grow on each sample.

docs/benchmarks.md has the measurements behind the constants.
"""

from dataclasses import dataclass

#: The fractions to try are about a quarter apart, so that a few MiB more or less in a worker seldom change the model.
_STEPS_IN_A_DECADE = (10, 8, 6.3, 5, 4, 3.2, 2.5, 2, 1.6, 1.25)
_FRACTIONS = [round(step / 10**power, 9) for power in range(1, 7) for step in _STEPS_IN_A_DECADE]
#: A sample with fewer rows is too poor to use, unless the user asks for it.
_MIN_SAMPLE_ROWS = 20_000
#: A sample is large enough if it has this many rows in all, this many for each leaf of a tree, and this fraction of
#: the table. Below that fraction, the passes over all rows take most of the time, so a smaller sample saves little.
_ENOUGH_ROWS = 1_000_000
_ENOUGH_ROWS_PER_LEAF = 4096
_ENOUGH_FRACTION = 0.1

#: Building a sample's matrix takes about as long as this many rounds on it, and shorter periods gained no accuracy.
_FIRST_PERIOD_ROUNDS = 10
_MIN_PERIOD_ROUNDS = 2
#: Many classes mean fewer rounds for each sample, because every row's leaf in each tree goes to disk.
_MAX_TREES_PER_PERIOD = 50
#: Trees fit the noise of a small sample in few rounds, so a period has at most one round for this many rows in a leaf.
_ROWS_PER_LEAF_PER_ROUND = 64


@dataclass(frozen=True)
class SampleFraction:
    """The limits on the fraction of the rows that the sample takes."""

    #: The user's ``resample_fraction``.
    requested: float | None = None
    #: An upper limit, such as the fraction of the run's last attempt. If that still fits, the run continues unchanged.
    #: Without a limit, the sample is no larger than the trees need.
    maximum: float | None = None

    def list_candidates(self, rows: int, leaves: int) -> list[float]:
        """Return the fractions to try for ``rows`` rows and trees of up to ``leaves`` leaves, the largest first."""
        if self.requested is not None:
            return [self.requested]
        maximum = self.maximum or _find_sufficient_fraction(rows, leaves)
        smaller = [fraction for fraction in _FRACTIONS if _MIN_SAMPLE_ROWS / rows <= fraction < maximum]
        return [maximum, *smaller]


@dataclass(frozen=True)
class RedrawSchedule:
    """Divides the rounds into periods, each of which grows on one sample.

    The gradients change quickly at first and then settle, so each period is as long as all earlier periods together,
    within the two limits. With the limits 10 and 40, samples are drawn at the rounds 0, 10, 20, 40, 80, 120 and so on.
    """

    first_rounds: int
    max_rounds: int

    @classmethod
    def choose(cls, *, outputs: int, rows_per_leaf: float, columns: int) -> "RedrawSchedule":
        """Return the schedule for a sample of ``columns`` columns, if each round grows ``outputs`` trees."""
        most_rounds = max(_MAX_TREES_PER_PERIOD // outputs, _MIN_PERIOD_ROUNDS)
        first_rounds = min(most_rounds, _FIRST_PERIOD_ROUNDS)
        # A row's leaves should not take more of the scratch disk than its bin codes do.
        max_rounds = min(most_rounds, columns // outputs, int(rows_per_leaf / _ROWS_PER_LEAF_PER_ROUND))
        return cls(first_rounds, max(first_rounds, max_rounds))

    def period_of(self, iteration: int) -> range:
        """Return the rounds that grow on the same sample as this round."""
        period = range(self.first_rounds)
        while iteration not in period:
            period = range(period.stop, period.stop + min(period.stop, self.max_rounds))
        return period


def _find_sufficient_fraction(rows: int, leaves: int) -> float:
    enough_rows = max(_ENOUGH_ROWS, _ENOUGH_ROWS_PER_LEAF * leaves)
    enough_fraction = max(enough_rows / rows, _ENOUGH_FRACTION)
    return min((fraction for fraction in _FRACTIONS if fraction >= enough_fraction), default=1.0)
