"""How large the sampled tier's sample may be, and how many rounds grow on one sample."""

from dataclasses import dataclass

#: The fractions to try are about a quarter apart, so that a few MiB more or less in a worker seldom change the model.
_STEPS_IN_A_DECADE = (10, 8, 6.3, 5, 4, 3.2, 2.5, 2, 1.6, 1.25)
_FRACTIONS = [round(step / 10**power, 9) for power in range(1, 7) for step in _STEPS_IN_A_DECADE]
#: A sample with fewer rows is too poor to use, unless the user asks for it.
_MIN_SAMPLE_ROWS = 20_000
#: Redrawing the sample more often gained no accuracy, and redrawing it half as often lost some.
_MAX_ROUNDS_PER_SAMPLE = 10
_MIN_ROUNDS_PER_SAMPLE = 2
#: Many classes mean fewer rounds for each sample, because every row's leaf in each tree goes to disk.
_MAX_TREES_PER_SAMPLE = 50


@dataclass(frozen=True)
class SampleFraction:
    """The limits on the fraction of the rows that the sample takes."""

    #: The user's ``resample_fraction``.
    requested: float | None = None
    #: An upper limit, such as the fraction of the run's last attempt. If that still fits, the run continues unchanged.
    maximum: float = 1.0

    def list_candidates(self, rows: int) -> list[float]:
        """Return the fractions to try for a training set of ``rows`` rows, the largest first."""
        if self.requested is not None:
            return [self.requested]
        smaller = [fraction for fraction in _FRACTIONS if _MIN_SAMPLE_ROWS / rows <= fraction < self.maximum]
        return [self.maximum, *smaller]


def rounds_per_sample(outputs: int) -> int:
    """Return how many rounds grow on one sample, if each round grows ``outputs`` trees."""
    return min(max(_MAX_TREES_PER_SAMPLE // outputs, _MIN_ROUNDS_PER_SAMPLE), _MAX_ROUNDS_PER_SAMPLE)
