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
    fruitless: int = 0
    memory_failures: MemoryFailures = field(default_factory=MemoryFailures)

    def after(self, setback: RetryableError, rounds: int) -> None:
        """Prepare for another attempt, or raise. Only progress buys more attempts, so they are bounded."""
        self.fruitless = 0 if rounds > self.rounds else self.fruitless + 1
        self.rounds = rounds
        if self.fruitless >= MAX_ATTEMPTS_WITHOUT_PROGRESS:
            raise DaskGBMError(f"Giving up after {self.fruitless} attempts in a row that got no further. {setback}")
        # A kill for memory can leave no evidence, as when a whole container goes. Dying again and again is some.
        if setback.memory or self.fruitless >= 3:
            before = self.memory_failures
            self.memory_failures = MemoryFailures(before.total + 1, before.vram + setback.vram)
