"""What to do about a setback, and about a signal."""

from dataclasses import dataclass, field

from daskgbm.cluster.pool import RetryableError
from daskgbm.errors import DaskGBMError

#: A run is given up after this many attempts in a row that get no further.
MAX_ATTEMPTS_WITHOUT_PROGRESS = 5
#: How long to wait for a lost worker's replacement, before going on with fewer.
REPLACEMENT_SECONDS = 15.0


@dataclass(frozen=True, order=True)
class MemoryFailures:
    """How often workers have run out of memory. Each time makes the next plan leaner."""

    total: int = 0
    #: How many of them were on a GPU.
    vram: int = 0


@dataclass
class RetryPolicy:
    #: The rounds that were safe at the last setback, and the setbacks since that last rose.
    rounds: int = 0
    attempts_without_progress: int = 0
    memory_failures: MemoryFailures = field(default_factory=MemoryFailures)

    def after(self, retryable_error: RetryableError, rounds: int) -> None:
        """Prepare for another attempt, or raise. Only progress buys more attempts, so they are bounded."""
        self.attempts_without_progress = 0 if rounds > self.rounds else self.attempts_without_progress + 1
        self.rounds = rounds
        if self.attempts_without_progress >= MAX_ATTEMPTS_WITHOUT_PROGRESS:
            raise DaskGBMError(
                f"Giving up after {self.attempts_without_progress} attempts in a row that got no further. {retryable_error}"
            )
        # A kill for memory can leave no evidence, as when a whole container goes. Dying again and again is some.
        if retryable_error.memory or self.attempts_without_progress >= 3:
            before = self.memory_failures
            self.memory_failures = MemoryFailures(before.total + 1, before.vram + retryable_error.vram)
